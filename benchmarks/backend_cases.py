"""ONNX's backend test cases through `inspect` and `select`, with their inputs and without.

    python benchmarks/backend_cases.py [NAME-PATTERN] [--folder DIR] [--one-per-operator]

A case that plain ONNX Runtime runs must pass, or its error must name the true cause. This prints
the counts, and every case that does neither. With `--folder`, a later run goes on where this one
stopped; `--again` repeats the cases that did not pass.
"""

import argparse
import json
import os
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import common  # noqa: F401  It sets the environment.
import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

import workbench as wb
from workbench.errors import WorkbenchError

DATA = "test_data_set_0"
_BUDGET_SECONDS = 0.01


def write_cases(folder: Path) -> None:
    """As ONNX's own `generate-data` writes them. Recent wheels ship only the code."""
    from onnx.backend.test.case import model, node

    with warnings.catch_warnings(action="ignore"):
        cases = [*node.collect_testcases(None), *model.collect_testcases()]
    for case in cases:
        if not (case.model and case.data_sets):
            continue
        data = folder / case.name / DATA
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, data.with_name("model.onnx"))
        pairs = zip(case.model.graph.input, case.data_sets[0][0], strict=False)
        for number, (info, value) in enumerate(pairs):
            (data / f"input_{number}.pb").write_bytes(_proto(info, value).SerializeToString())
    (folder / "complete").touch()


def _proto(info: onnx.ValueInfoProto, value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return value
    if info.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, info.name)
    if info.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, info.name)
    if info.type.HasField("map_type"):
        return numpy_helper.from_dict(value, info.name)
    return numpy_helper.from_array(np.asarray(value), info.name)


def _plain_value(info: onnx.ValueInfoProto, file: Path) -> Any:
    """Read without the workbench. Types that numpy lacks go in as an OrtValue."""
    if info.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
    if info.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(file.read_bytes()))
    tensor = onnx.load_tensor(file)
    array = numpy_helper.to_array(tensor)
    if array.dtype.type.__module__ == "numpy":
        return array
    raw = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
    padded = np.pad(raw, (0, array.nbytes - raw.size)).view(f"u{array.itemsize}")
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        padded.reshape(array.shape), tensor.data_type
    )


def plain_ort(case: Path) -> str:
    """How far plain ONNX Runtime gets: `refuses`, `loads` or `runs`."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        session = ort.InferenceSession(case / "model.onnx", options, ["CPUExecutionProvider"])
    except Exception:  # ONNX Runtime's errors share no base class.
        return "refuses"
    feeds = {
        info.name: _plain_value(info, file)
        for number, info in enumerate(onnx.load(case / "model.onnx").graph.input)
        if (file := case / DATA / f"input_{number}.pb").exists()
    }

    def with_values() -> None:
        make = ort.OrtValue.ortvalue_from_numpy
        values = {k: make(v) if isinstance(v, np.ndarray) else v for k, v in feeds.items()}
        session.run_with_ort_values(None, values)

    for run in (lambda: session.run(None, feeds), with_values):
        try:
            run()
        except Exception:
            continue
        return "runs"
    return "loads"


def _inspect(case: Path) -> str:
    inspection = wb.inspect(case / "model.onnx")
    return "" if inspection.loads else " ".join(finding.message for finding in inspection.findings)


def _select(case: Path, inputs: Path | None) -> str:
    selection = wb.select(case / "model.onnx", "cpu", inputs=inputs, budget=_BUDGET_SECONDS)
    [cpu] = selection.candidates
    return "" if cpu.status == "ok" else f"{cpu.status}: {cpu.reason}"


def _outcome(step: Callable[[], str], is_generated: bool) -> tuple[str, str]:
    try:
        why = step()
    except WorkbenchError as error:
        # Plain ONNX Runtime ran the case's own inputs, so only generated ones can be the cause.
        is_true = is_generated and "--inputs" in error.remedy
        return "asks for real inputs" if is_true else "neither", f"{error.cause} {error.remedy}"
    except Exception as error:
        return "neither", repr(error)
    return "neither" if why else "passes", why


def try_case(case: Path) -> dict[str, Any]:
    plain = plain_ort(case)
    if plain != "runs":
        return {"name": case.name, "plain": plain, "steps": {}}
    steps = {
        "inspect": _outcome(lambda: _inspect(case), False),
        "select, generated inputs": _outcome(lambda: _select(case, None), True),
    }
    if any((case / DATA).iterdir()):
        steps["select, its own inputs"] = _outcome(lambda: _select(case, case / DATA), False)
    return {"name": case.name, "plain": plain, "steps": steps}


def chosen(folder: Path, pattern: str, one_per_operator: bool) -> Iterator[Path]:
    """First one case for each mix of operators, so that a run that is cut short covers them."""
    cases = [path for path in sorted(folder.glob("test_*")) if re.search(pattern, path.name)]
    firsts: dict[frozenset[str], Path] = {}
    for case in cases:
        if "_expanded" in case.name:
            continue
        operators = frozenset(
            onnx_node.op_type for onnx_node in onnx.load(case / "model.onnx").graph.node
        )
        firsts.setdefault(operators, case)
    chosen = list(firsts.values())
    if not one_per_operator:
        chosen += cases
    yield from dict.fromkeys(chosen)


def report(rows: list[dict[str, Any]]) -> int:
    plain = Counter(row["plain"] for row in rows)
    print(f"onnx {onnx.__version__}, ONNX Runtime {ort.__version__}: {len(rows)} cases")
    print(
        f"Plain ONNX Runtime runs {plain['runs']}, only loads {plain['loads']}, "
        f"and refuses {plain['refuses']}."
    )
    steps = [(row["name"], step, *ending) for row in rows for step, ending in row["steps"].items()]
    for (step, outcome), count in sorted(Counter(entry[1:3] for entry in steps).items()):
        print(f"{count:6}  {step}: {outcome}")
    for name, step, outcome, why in sorted(steps, key=lambda entry: entry[2]):
        if outcome != "passes":
            print(f"\n{outcome}: {name}, {step}\n  {why}")
    return int(any(outcome == "neither" for _, _, outcome, _ in steps))


def main(folder: Path, given: argparse.Namespace) -> int:
    if not (folder / "complete").exists():
        write_cases(folder)
    journal = folder / "results.jsonl"
    journal.touch()
    done = {row["name"]: row for row in map(json.loads, journal.read_text("utf-8").splitlines())}
    rows = []
    for case in chosen(folder, given.pattern, given.one_per_operator):
        row = done.get(case.name)
        if not row or (given.again and any(why for _, why in row["steps"].values())):
            row = try_case(case)
            with journal.open("a", encoding="utf-8") as file:
                print(json.dumps(row), file=file)
        rows.append(row)
    return report(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--folder", type=Path, help="where the cases and the results are kept")
    parser.add_argument("--one-per-operator", action="store_true")
    parser.add_argument("--again", action="store_true")
    arguments = parser.parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # It makes each worker start sooner.
    ort.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as temporary:
        raise SystemExit(main(arguments.folder or Path(temporary), arguments))
