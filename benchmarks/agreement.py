"""False passes and false alarms of the check of answers, on conversions of real models.

    pip install --no-deps --target extra rapidocr-onnxruntime scikit-image
    pip install "tokenizers<1" pillow safetensors
    PYTHONPATH=extra python benchmarks/agreement.py CACHE_FOLDER [MODEL ...]

Outputs are kept in the folder, so a second run only judges them again.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import agreement_models
import common  # noqa: F401 (it sets the environment)
import numpy as np

from workbench.convert import rewrites
from workbench.eps.provider import Precision
from workbench.measure.agreement import TOLERANCES, Allowance, judge, read_roles
from workbench.models.graph import read_graph
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

CALIBRATING = slice(0, 32, 2)  # of the sets


class Judged(NamedTuple):
    cells: tuple[object, ...]
    is_kept: bool
    verdict: str


def cached(file: Path, make: Callable[[], list[Outputs]]) -> list[Outputs]:
    if not file.exists():
        try:
            arrays.save(file, make())
        except Exception as error:
            print(f"{file.stem}: {error}"[:300], file=sys.stderr)
            return []
    return arrays.load(file)


def on_cpu(model: str, sets: list[Outputs]) -> list[Outputs]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return [dict(zip(names, session.run(None, feeds), strict=True)) for feeds in sets]


def conversions(
    case: agreement_models.Case, folder: Path
) -> Iterator[tuple[str, Precision, list[Outputs]]]:
    """Plain ones, with no node kept in float."""
    source = str(folder / "source.onnx")
    target = str(folder / "converted.onnx")
    files = [str(folder / f"set-{n}.npz") for n in range(len(case.sets[CALIBRATING]))]

    def converted(convert: Callable[..., str], *arguments: object) -> list[Outputs]:
        if not Path(source).exists():
            opset = max(read_graph(Path(case.model)).opsets[""], 13)
            rewrites.convert_opset(case.model, target, opset)
            rewrites.fold(target, source, [])
        for file, feeds in zip(files, case.sets[CALIBRATING], strict=True):
            arrays.save(file, feeds)
        convert(source, target, *arguments)
        return on_cpu(target, case.sets)

    ways: dict[str, tuple[Precision, Callable[[], list[Outputs]]]] = {
        "fp16": ("fp16", lambda: converted(rewrites.to_fp16, True, [])),
        "int8 static": ("int8", lambda: converted(rewrites.to_int8, files, False, False)),
        "int8 static, per channel, reduced range": (
            "int8",
            lambda: converted(rewrites.to_int8, files, True, True),
        ),
    }
    if folder.name in ("minilm", "resnet18", "ocr_recognition"):
        ways["int8 dynamic"] = "int8", lambda: converted(rewrites.to_int8, [], False, False)
        ways["int8 dynamic, per channel, reduced range"] = (
            "int8",
            lambda: converted(rewrites.to_int8, [], True, True),
        )
    for name, (precision, make) in ways.items():
        yield name, precision, cached(folder / f"{name}.npz", make)


def with_a_slice_lost(outputs: list[Outputs]) -> list[Outputs]:
    """The busiest column is set to 0, as a wrong kernel at the edge of a tile would leave it."""
    name = next(iter(outputs[0]))
    first = np.abs(outputs[0][name])
    column = first.reshape(-1, first.shape[-1]).sum(0).argmax()
    return [
        {**output, name: output[name] * (np.arange(output[name].shape[-1]) != column)}
        for output in outputs
    ]


def judged(name: str, case: agreement_models.Case, folder: Path) -> Iterator[Judged]:
    expected = cached(folder / "fp32.npz", lambda: on_cpu(case.model, case.sets))
    roles = read_roles(read_graph(Path(case.model)))
    made = [conversion for conversion in conversions(case, folder) if conversion[2]]
    if name != "piper":  # One sample of a waveform is no slice.
        made.append(("one column set to 0", "int8", with_a_slice_lost(made[0][2])))
    names = [f"set {number}" for number in range(len(expected))]
    first = next(iter(expected[0]))
    for way, precision, actual in made:
        seen = frozenset()
        if "static" in way:
            seen = frozenset(names[CALIBRATING])
        allowance = Allowance(
            TOLERANCES[precision], is_lossy=True, precision=precision, seen_sets=seen
        )
        agreement = judge(zip(names, expected, actual, strict=True), allowance, roles=roles)
        score = case.score(*([outputs[first] for outputs in side] for side in (expected, actual)))
        counts = agreement.answer_counts
        changed = f"{counts.clear_changed:,} of {counts.clear:,}" if counts else "–"
        verdict = agreement.verdict
        if agreement.cause:
            verdict += f" ({agreement.cause})"
        # A lost column is a fault of a kernel, even where this task does not read that column.
        is_kept = score >= case.least and "column" not in way
        cells = (name, way, f"{case.task}: {score:.3f}", changed, verdict)
        yield Judged(cells, is_kept, agreement.verdict)


def outcome(row: Judged) -> str:
    if row.is_kept:
        return "right" if row.verdict == "match" else "**false alarm**"
    return "**false pass**" if row.verdict == "match" else "right"


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # the quantizer's advice
    print("| Model | Conversion | The task | Clear answers changed | Verdict | That is |")
    print("|---" * 6 + "|")
    table: list[Judged] = []
    for make in agreement_models.CASES:
        if make.__name__ in sys.argv[2:] or not sys.argv[2:]:
            folder = Path(sys.argv[1]) / make.__name__
            folder.mkdir(parents=True, exist_ok=True)
            for row in judged(make.__name__, make(folder), folder):
                table.append(row)
                print(f"| {' | '.join(map(str, (*row.cells, outcome(row))))} |", flush=True)
    kept = [row.verdict for row in table if row.is_kept]
    damaged = [row.verdict for row in table if not row.is_kept]
    print(f"\nFalse passes: {damaged.count('match')} of {len(damaged)} damaged conversions.")
    print(f"False alarms: {len(kept) - kept.count('match')} of {len(kept)} that keep their task.")
