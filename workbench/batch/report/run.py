"""Take a model through every lesson, and leave notebooks, results and an HTML report."""

import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from workbench.arguments import Names, Pairs, as_list, as_pairs, is_unset
from workbench.batch import pages
from workbench.batch.execution import declared_parameters, find_lesson, read_notebook, run_lesson
from workbench.batch.report.result import Lesson, Report
from workbench.commands.copies.feeding import read_loop
from workbench.commands.copies.request import pipeline_file
from workbench.commands.providers.run import fetch_needed, fetch_runtimes
from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike, absolute, bundled, writable_folder
from workbench.measure.experiment import Experiment, Settings
from workbench.measure.session_options import shared_options
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.privacy import keeping_private
from workbench.progress import announce
from workbench.results.records import Finding
from workbench.worker.protocol import CUSTOM_OPS


def report(
    model: PathLike = DEFAULT_MODEL,
    providers: Names = None,
    *,
    out: PathLike = "workbench-report",
    fetch: bool = False,
    feed: Pairs = None,
    steps: int | str | None = None,
    pipeline: PathLike | None = None,
    min_cosine: float | str | None = None,
    parameters: Pairs = None,
    notebooks: PathLike | None = None,
    lessons: Names = None,
    teaching: bool = False,
    keep_private: bool = False,
    **settings: Unpack[Settings],
) -> Report:
    """Run the notebooks on a model through papermill, and write `out/index.html`.

    `fetch` first brings what this machine lacks. `feed`, `steps` and `pipeline` are for the lesson
    on copies, `min_cosine` for tuning, and `parameters` sets any other that a notebook declares.
    `notebooks` is a folder of your own, and `lessons` picks some. `teaching` also runs the longer
    demonstrations. A notebook that fails stops no other: see `.failed`. Settings: as `select`.
    """
    sources = _find_notebooks(notebooks, lessons)
    more = _declared_only(as_pairs(parameters, "NAME=VALUE"), sources)
    graph = open_model(model)
    if described := pipeline_file(model if is_unset(pipeline) else DEFAULT_MODEL, pipeline, feed):
        pipeline = described[0] if described[0].startswith("sample:") else str(described[1])
    else:
        read_loop(graph, feed, steps)
    if fetch:
        fetch_runtimes(settings.get("python"))
    with Experiment(model, providers, settings) as experiment:
        experiment.reference  # noqa: B018 (a model that cannot run is one error, not four)
    folder = writable_folder(out, "Give `--out` a folder that you can write to.")
    _check_nothing_is_lost(folder, sources)
    if fetch:
        fetch_needed(experiment.machine, as_list(providers))

    own = {"feed": feed, "steps": steps, "pipeline": pipeline, "min_cosine": min_cosine}
    offered = _parameters(model, folder, {**settings, **own}, experiment)
    offered |= more | ({"providers": as_list(providers)} if as_list(providers) else {})
    _clear_earlier_report(folder, sources)
    with keeping_private(keep_private):
        ran, results = [], {}
        for source in sources:
            announce(f"Running {source.stem}")
            lesson, result = run_lesson(
                source, folder, offered, "everything" if teaching else "the model"
            )
            ran.append(lesson)
            results.update({lesson.name: result} if result else {})
        summary = Report(
            environment=experiment.runtime.environment,
            model=experiment.workload.record,
            index=str(folder / "index.html"),
            lessons=tuple(ran),
        )
        findings = [finding for result in results.values() for finding in result.findings]
        summary = summary.with_findings(
            [*(_failure(each) for each in ran if each.error), *findings]
        )
        summary.save(folder / "report.json")
        pages.write_report(folder, summary.shareable(), results)
    return summary


def _declared_only(given: dict[str, Any], sources: list[Path]) -> dict[str, Any]:
    """papermill would only warn of a misspelt parameter, and go on with the default."""
    declared = sorted({name for source in sources for name in declared_parameters(source)})
    for name in given.keys() - declared:
        raise WorkbenchError(f"No notebook has a parameter '{name}'.", choices(name, declared))
    for name in given.keys() & {"model", "output_dir", "providers", *Settings.__optional_keys__}:
        raise WorkbenchError(
            f"'{name}' has an option of its own.", "See `workbench report --help`."
        )
    return given


def _find_notebooks(notebooks: PathLike | None, lessons: Names) -> list[Path]:
    folder = bundled("notebooks") if notebooks is None else absolute(notebooks)
    named = {find_lesson(str(name), folder) for name in as_list(lessons)}
    sources = sorted(named or folder.glob("*.ipynb"))
    if not sources:
        raise WorkbenchError(f"{folder} holds no notebook.", "`workbench lab DIR` puts them there.")
    for source in sources:
        read_notebook(source)
        if source.stem in ("index", "report"):
            raise WorkbenchError(f"The report needs the name of {source}.", "Rename the notebook.")
    return sources


def _check_nothing_is_lost(folder: Path, sources: list[Path]) -> None:
    """An earlier report may be replaced; the user's own notebooks and pages may not."""
    index = folder / "index.html"
    foreign = [index] if index.exists() and not pages.is_ours(index) else []
    for source in sources:
        target = folder / source.name
        if target.exists():
            written_to = read_notebook(target).metadata.get("papermill", {}).get("output_path")
            foreign += [target] if not written_to or target.samefile(source) else []
    if foreign:
        raise WorkbenchError(
            f"The report would overwrite {foreign[0]}, which is not from an earlier report.",
            "Give `--out` another folder.",
        )


def _clear_earlier_report(folder: Path, sources: list[Path]) -> None:
    """Or a lesson that fails now would show the result of another model."""
    endings = (".ipynb", ".html", ".json", ".trace.json")
    stale = [f"{source.stem}{ending}" for source in sources for ending in endings]
    for name in (*stale, "index.html", "report.json"):
        (folder / name).unlink(missing_ok=True)


def _parameters(
    model: PathLike, folder: Path, given: dict[str, Any], experiment: Experiment
) -> dict[str, Any]:
    """Plain values with whole paths, so that an executed notebook runs again from anywhere."""
    named = os.fspath(model).startswith(("hf:", "sample:"))
    parameters = {name: value for name, value in given.items() if not is_unset(value)}
    parameters.update(model=model if named else str(absolute(model)), output_dir=str(folder))
    for name in parameters.keys() & {"options", "dims", "shapes", "feed"}:
        pairs = as_pairs(parameters[name], "NAME=VALUE").items()
        parameters[name] = {k: list(v) if isinstance(v, tuple) else v for k, v in pairs}
    if "python" in parameters:
        parameters["python"] = [each.interpreter.python for each in experiment.machine.runtimes]
    if "plugins" in parameters:
        parameters["plugins"] = [each.library for each in experiment.machine.plugins]
    if "custom_ops" in parameters:
        parameters["custom_ops"] = experiment.cpu.session_options.get(CUSTOM_OPS)
    if "session_options" in parameters:
        parameters["session_options"] = shared_options(parameters["session_options"], None)
    if not isinstance(inputs := parameters.get("inputs"), str | os.PathLike | None):
        work = experiment.workload
        supplied = [put.name for put in work.record.inputs if put not in work.generated]
        arrays = {name: np.asarray(work.feeds[name]) for name in supplied}
        plain: dict[str, Any] = {
            k: v.astype(str) if v.dtype == "O" else v for k, v in arrays.items()
        }
        np.savez(inputs := folder / "report-inputs.npz", **plain)
    parameters.update({"inputs": str(absolute(inputs))} if inputs else {})
    return parameters


def _failure(lesson: Lesson) -> Finding:
    remedy = f"The failing cell is marked in {lesson.name}.html."
    return Finding("notebook-failed", "error", f"{lesson.name} failed: {lesson.error}", remedy)
