"""How far good and ruined conversions of real models lie from the limits of agreement.

    pip install --no-deps --target extra rapidocr-onnxruntime scikit-image
    pip install "tokenizers<1" pillow safetensors
    PYTHONPATH=extra python benchmarks/agreement.py CACHE_FOLDER [MODEL ...]

Outputs are kept in the folder, so a second run only judges them again.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import agreement_models
import common  # noqa: F401 (it sets the environment)
import numpy as np

from workbench.analysis.convert import converters
from workbench.eps.provider import Precision
from workbench.measure.agreement import TOLERANCES, Allowance, judge, read_roles
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings
from workbench.models.graph import read_graph
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

EMULATED_SETS = 2  # A software device is slow.
ON_QNN = ("minilm", "resnet18", "ocr_detection", "ocr_recognition")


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
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return [dict(zip(names, session.run(None, feeds), strict=True)) for feeds in sets]


def on_qnn(model: str, feeds: Outputs) -> Outputs:
    """It computes in true fp16, which the CPU provider does not, and needs fixed shapes."""
    settings = Settings.parse({"inputs": feeds, "fixed_shapes": True})
    with Experiment(model, "qnn", settings) as experiment:
        runner = experiment.runner(experiment.targets[0]).activate()
        outputs, _ = runner.infer(experiment.reference.sets[0].file)
        runner.placement()  # It raises if QNN took no node.
        return outputs


def conversions(
    case: agreement_models.Case, folder: Path
) -> Iterator[tuple[str, Precision, list[Outputs]]]:
    """Plain ones, with no node kept in float."""
    source, target = str(folder / "source.onnx"), str(folder / "converted.onnx")
    files = [str(folder / f"set-{n}.npz") for n in range(len(case.sets[:32:2]))]

    def converted(convert: Callable[..., str], *arguments: object) -> list[Outputs]:
        if not Path(source).exists():
            opset = max(read_graph(Path(case.model)).opsets[""], 13)
            converters.convert_opset(case.model, target, opset)
            converters.fold(target, source, [])
        for file, feeds in zip(files, case.sets[::2], strict=False):
            arrays.save(file, feeds)
        convert(source, target, *arguments)
        return on_cpu(target, case.sets)

    ways: dict[str, tuple[Precision, Callable[[], list[Outputs]]]] = {
        "fp16": ("fp16", lambda: converted(converters.to_fp16, True, [])),
        "int8 static": ("int8", lambda: converted(converters.to_int8, files, False, False)),
        "int8 static, per channel, reduced range": (
            "int8",
            lambda: converted(converters.to_int8, files, True, True),
        ),
    }
    if folder.name in ("minilm", "resnet18", "ocr_recognition"):
        ways["int8 dynamic"] = "int8", lambda: converted(converters.to_int8, [], False, False)
        ways["int8 dynamic, per channel, reduced range"] = (
            "int8",
            lambda: converted(converters.to_int8, [], True, True),
        )
    if folder.name in ON_QNN:
        few = case.sets[:EMULATED_SETS]
        ways["fp16 on QNN"] = "fp16", lambda: [on_qnn(case.model, feeds) for feeds in few]
    for name, (precision, make) in ways.items():
        yield name, precision, cached(folder / f"{name}.npz", make)


def with_a_slice_lost(outputs: list[Outputs]) -> list[Outputs]:
    """The busiest column is set to 0, as a wrong kernel at the edge of a tile would leave it."""
    name = next(iter(outputs[0]))
    first = np.abs(outputs[0][name])
    column = first.reshape(-1, first.shape[-1]).sum(0).argmax()
    return [
        {**each, name: each[name] * (np.arange(each[name].shape[-1]) != column)} for each in outputs
    ]


def rows(name: str, case: agreement_models.Case, folder: Path) -> Iterator[str]:
    expected = cached(folder / "fp32.npz", lambda: on_cpu(case.model, case.sets))
    roles, made = read_roles(read_graph(Path(case.model))), list(conversions(case, folder))
    if made[0][2] and name != "piper":  # One sample of a waveform is no slice.
        made.append(
            ("fp16, one column set to 0, int8's limits", "int8", with_a_slice_lost(made[0][2]))
        )
    for way, precision, actual in (each for each in made if each[2]):
        pairs = [(f"set {n}", *pair) for n, pair in enumerate(zip(expected, actual, strict=False))]
        allowance = Allowance(TOLERANCES[precision], is_lossy=True, precision=precision)
        found = judge(pairs, allowance, roles=roles)
        first = next(iter(expected[0]))
        task = np.mean([case.score(wanted[first], got[first]) for _, wanted, got in pairs])
        margins = "other shape or NaN | –"
        if found.error is not None:
            margins = f"{found.error / found.tolerance:.2f} | {found.slice_error:.2f}"
        cells = name, way, len(pairs), f"{case.task} {task:.3f}", margins, found.verdict
        yield f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # the quantizer's advice
    print("| Model | Conversion | Sets | The task | Whole output | Worst slice | Verdict |")
    print("|---" * 7 + "|")
    for make in agreement_models.CASES:
        if make.__name__ in sys.argv[2:] or not sys.argv[2:]:
            (folder := Path(sys.argv[1]) / make.__name__).mkdir(parents=True, exist_ok=True)
            for row in rows(make.__name__, make(folder), folder):
                print(row, flush=True)
