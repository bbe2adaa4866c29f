"""Read what `copies` is asked to run: a pipeline file, or one model with outputs fed back."""

import os
from pathlib import Path

from workbench.arguments import Pairs, as_count, as_pairs, is_unset
from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike, absolute, bundled
from workbench.models.graph import Graph, TensorInfo
from workbench.models.locate import DEFAULT_MODEL
from workbench.models.shapes import find_input
from workbench.results.text import dimensions

_DEFAULT_STEPS = 30  # Enough for the steps to outweigh the first and the last copy.
_MOST_STEPS = 100_000  # Each strategy runs all steps many times, so more would take too long.


def pipeline_file(
    model: PathLike, pipeline: PathLike | None, feed: Pairs
) -> tuple[str, Path] | None:
    """Return the name and the file of the pipeline that the request names, if it names one."""
    given = os.fspath(model)
    if pipeline is not None and not is_unset(pipeline):
        if given not in (DEFAULT_MODEL, os.fspath(pipeline)):
            raise WorkbenchError(
                "A pipeline names its own models.", "Give either a model or `--pipeline`."
            )
        given = os.fspath(pipeline)
    elif not _names_a_pipeline(given, feed):
        return None

    file = _sample_file(given) or absolute(given)
    if not os.path.isfile(file) or file.suffix != ".py":  # noqa: PTH113
        raise WorkbenchError(
            f"There is no pipeline {given}.",
            "Give a .py file, `sample:diffusion`, `sample:diffusion-numpy` or `sample:decoder`.",
        )
    if not is_unset(feed):
        raise WorkbenchError(
            "A pipeline already says which outputs feed which inputs.", "Leave out `--feed`."
        )
    if given.startswith("sample:"):
        return given, file
    return file.name, file


def given_pipeline(
    model: PathLike, pipeline: PathLike | None, steps: object
) -> tuple[str, Path] | None:
    """Return the pipeline for `profile` and `tune`, where a sample's name means its main model."""
    if not is_unset(pipeline) or os.fspath(model).endswith(".py"):
        return pipeline_file(model, pipeline, None)
    if not is_unset(steps):
        raise WorkbenchError("`--steps` is for a pipeline.", "Add `--pipeline FILE.py`.")
    return None


def _names_a_pipeline(model: str, feed: Pairs) -> bool:
    if model.endswith(".py"):
        return True
    # With a feed, a sample's name means its main model.
    return is_unset(feed) and _sample_file(model) is not None


def _sample_file(name: str) -> Path | None:
    for file in (bundled("data") / "samples").glob("*.py"):
        if name == f"sample:{file.stem}":
            return file
    return None


def read_steps(steps: int | str | None) -> int:
    """Return the number of steps that the user gave, or refuse it."""
    return as_count(steps, "The number of steps", most=_MOST_STEPS)


def read_loop(graph: Graph, feed: Pairs, steps: int | str | None) -> tuple[dict[str, str], int]:
    """Check a loop. Return the input that each output feeds, and the number of steps."""
    pairs = {name: str(target) for name, target in as_pairs(feed, "OUTPUT=INPUT").items()}
    for output_name, input_name in pairs.items():
        _check_feeding(graph, output_name, input_name)
    if len(set(pairs.values())) < len(pairs):
        raise WorkbenchError("Two outputs feed the same input.", "Keep one of them.")

    if is_unset(steps):
        return pairs, _DEFAULT_STEPS if pairs else 1
    count = read_steps(steps)
    if count > 1 and not pairs:
        raise WorkbenchError(
            f"A loop of {count} steps needs an output that is fed back to an input.",
            "Add `--feed OUTPUT=INPUT`, or leave out `--steps` to measure one run.",
        )
    return pairs, count


def _check_feeding(graph: Graph, output_name: str, input_name: str) -> None:
    outputs = {port.name: port for port in graph.outputs}
    if output_name not in outputs:
        cause = f"The model has no output '{output_name}'."
        raise WorkbenchError(cause, choices(output_name, outputs))
    source = outputs[output_name]
    target = find_input(graph, input_name)
    if not _may_feed(source, target):
        raise WorkbenchError(
            f"Output '{output_name}' ({source.type_name}, {dimensions(source.shape or ())}) cannot "
            f"feed input '{input_name}' ({target.type_name}, {dimensions(target.shape or ())}).",
            "Feed an output to an input of the same type and shape.",
        )


def _may_feed(source: TensorInfo, target: TensorInfo) -> bool:
    """Whether the types are equal, and the shapes too as far as they are fixed."""
    if source.container != target.container or source.element_type != target.element_type:
        return False
    if source.shape is None or target.shape is None:
        return True
    if len(source.shape) != len(target.shape):
        return False
    for given, wanted in zip(source.shape, target.shape, strict=True):
        if isinstance(given, int) and isinstance(wanted, int) and given != wanted:
            return False
    return True
