"""Take a model through every notebook, and leave them with their results and an HTML report."""

import glob
import os
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from workbench.arguments import Names, Pairs, as_amount, as_list, as_pairs, is_unset
from workbench.batch.execution import (
    Extent,
    collect,
    declared_parameters,
    execute,
    find_notebook,
    read_notebook,
)
from workbench.batch.kernel import Kernel
from workbench.batch.report.findings import each_once, for_this_machine
from workbench.batch.report.left_out import left_out, remove_possible_copies
from workbench.batch.report.result import Lesson, Report
from workbench.batch.report.sections import (
    ON_A_PROGRAM,
    ON_TUNING,
    ReportRequest,
    Section,
    recorded_sections,
)
from workbench.batch.report.summary import summarize
from workbench.commands.copies.feeding import read_loop
from workbench.commands.copies.request import pipeline_file
from workbench.commands.providers.run import fetch_needed, fetch_runtimes
from workbench.commands.watch.result import RESULT_FILE, Watch
from workbench.commands.watch.saved import open_recording
from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike, absolute, bundled, write_file
from workbench.measure.experiment import Experiment
from workbench.measure.settings import SETTINGS, Settings, SharedOptions
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.options import OUT_FOLDER_FLAG, PROVIDER_FLAG, Flag
from workbench.privacy import Scrubber, keeping_private
from workbench.progress import announce
from workbench.results.output import Output, model_keys, origin_key
from workbench.results.records import Finding
from workbench.runtime.machine import survey_machine
from workbench.worker import arrays

_SAMPLE_COSINE = 0.99  # Nothing depends on the sample's outputs, so its report may try int8.


def report(
    model: PathLike = DEFAULT_MODEL,
    providers: Annotated[Names, PROVIDER_FLAG] = None,
    *,
    out: Annotated[PathLike, OUT_FOLDER_FLAG] = "workbench-report",
    fetch: bool = False,
    feed: Annotated[Pairs, Flag("OUT=IN", repeatable=True)] = None,
    steps: Annotated[int | str | None, Flag("N")] = None,
    pipeline: Annotated[PathLike | None, Flag("FILE.py")] = None,
    min_cosine: Annotated[float | str | None, Flag("X")] = None,
    parameters: Annotated[Pairs, Flag("NAME=VALUE", name="--parameter", repeatable=True)] = None,
    notebooks: Annotated[PathLike | None, Flag("DIR")] = None,
    lessons: Annotated[Names, Flag("NAME", name="--lesson", repeatable=True)] = None,
    teaching: bool = False,
    keep_private: bool = False,
    **settings: SharedOptions,
) -> Report:
    """Measure a model or a recorded program, and write an HTML report.

    It runs every notebook, and says what to do. Except for the default sample, tuning tries nothing
    lossy without `min_cosine` or `max_changed`.

    Args:
        model: A model, or the folder that `watch` wrote.
        providers: An execution provider, such as cpu, cuda, webgpu or qnn. By default, all that run
            on this machine.
        out: The report's folder. Open index.html in it.
        fetch: First download the providers that this machine needs.
        feed: Run the model in a loop, and feed this output back to this input. In Python:
            `{"OUT": "IN"}`. It is for the section on copies, as `steps` and `pipeline` are.
        steps: The number of steps of the loop. Default: 30.
        pipeline: A Python file that connects several models. Their copies are counted together.
        min_cosine: Allow fp16 and int8 if the outputs keep their answers, and this cosine
            similarity. It is 0.99 for the default sample.
        parameters: Set any other parameter that a notebook declares.
        notebooks: Run these notebooks, not the built-in ones.
        lessons: Run only the section with this name or number.
        teaching: Also run the longer demonstrations.
        keep_private: Do not remove home folders, user names and host names from the output.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        `.summary` has the recommended actions. A notebook that fails does not stop the others,
        and is listed in `.failed`.
    """
    parsed, sources = Settings.parse(settings), _find_notebooks(notebooks, lessons)
    offered = _declared_only(as_pairs(parameters, "NAME=VALUE"), sources)
    given = {name: parsed[name] for name in settings if not is_unset(settings[name])}
    if (
        is_unset(min_cosine)
        and str(model) == DEFAULT_MODEL
        and not (parsed.metric or parsed.max_changed)
    ):
        min_cosine = _SAMPLE_COSINE
    asked: dict[str, Any] = {
        "feed": as_pairs(feed, "NAME=VALUE") or None,
        "steps": steps,
        "min_cosine": min_cosine,
    }
    asked["providers"] = as_list(providers) or None
    if recording := open_recording(model):
        if not is_unset(pipeline):
            raise WorkbenchError("A recording names its own models.", "Leave out `--pipeline`.")
        sections = recorded_sections(
            recording, sources, _set_only(asked) | _as_plain(given) | offered
        )
        omitted = left_out(recording, sources)
        if not (sections or omitted):
            raise WorkbenchError("No section applies to this recording.", "Leave out `--lesson`.")
        subject = recording.program
        files = [Path(each.model) for each in recording.main_sessions if each.model]
        keys = _recording_keys(recording)
    else:
        if not (as_list(lessons) or teaching):  # That section is about a program.
            sources = [each for each in sources if each.stem != ON_A_PROGRAM] or sources
        graph, sections = open_model(model), [Section(each) for each in sources]
        if described := pipeline_file(
            model if is_unset(pipeline) else DEFAULT_MODEL, pipeline, feed
        ):
            asked["pipeline"] = (
                described[0] if described[0].startswith("sample:") else str(described[1])
            )
        else:
            read_loop(graph, feed, steps)
        asked["model"] = (
            model if str(model).startswith(("hf:", "sample:")) else str(absolute(model))
        )
        subject, files = graph.path.name, graph.files
        keys = model_keys(files)
        omitted = {}
    cosine = offered.get("min_cosine", min_cosine)
    request = ReportRequest(
        providers=tuple(as_list(providers)),
        min_cosine=None if is_unset(cosine) else as_amount(cosine, "`--min-cosine`"),
        recording=recording,
        allows_changes=parsed.max_changed is not None,
        left_out=omitted,
    )
    if fetch:
        fetch_runtimes(parsed.python)
    output = _output(
        out,
        subject,
        keys,
        files,
        sections,
        is_partial=bool(as_list(lessons)),
        is_on_recording=recording is not None,
    )

    with keeping_private(keep_private), output.draft() as draft, Kernel() as kernel:
        if notebooks is None and not teaching:
            kernel.warm_up()
        if recording:
            environment, record, shared = recording.environment, None, {}
        else:  # A model that cannot run is one error, not nine.
            with Experiment(model, providers, parsed) as experiment:
                shared = _set_only(_plain(given, experiment, draft) | asked) | offered
            environment, record = experiment.runtime.environment, experiment.workload.record
        if fetch:
            fetch_needed(survey_machine(parsed.python), as_list(providers))
        from workbench.batch import pages  # slow, so only now that the kernel is importing too

        pages.exporter()
        extent: Extent = "everything" if teaching else "the model"
        executed = []
        for number, each in enumerate(sections, 1):
            announce(f"Running {each.name} ({number} of {len(sections)})")
            done = execute(each.source, draft, shared | each.parameters, extent, kernel, each.part)
            executed.append(
                replace(done, title=f"{each.subject}: {done.title}") if each.subject else done
            )
        removed = remove_possible_copies(recording, draft) if recording else []
        executed, results = collect(draft, executed)
        executed, results = for_this_machine(executed, results, request)
        findings = [*omitted.values(), *removed, *each_once(results, request)]
        summary = Report(
            environment=environment,
            model=record,
            program=recording.program if recording else None,
            index=str(output.folder / "index.html"),
            lessons=tuple(executed),
            summary=summarize(executed, results, request, draft),
        ).with_findings([*(_failure(each) for each in executed if each.error), *findings])
        write_file(draft / "report.json", Scrubber().json(msgspec.json.encode(summary)))
        pages.write_report(draft, summary.shareable(), results)
    return summary


def _set_only(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not is_unset(value)}


def _as_plain(values: dict[str, Any]) -> dict[str, Any]:
    return dict(msgspec.json.decode(msgspec.json.encode(values, enc_hook=str)))


def _declared_only(given: dict[str, Any], sources: list[Path]) -> dict[str, Any]:
    """papermill would only warn of a misspelt parameter, and go on with the default."""
    declared = {name for each in sources for name in declared_parameters(read_notebook(each))}
    for name in given.keys() - declared:
        remedy = choices(name, sorted(declared))
        raise WorkbenchError(f"No notebook has a parameter '{name}'.", remedy)
    for name in given.keys() & {"model", "output_dir", "providers", *SETTINGS}:
        raise WorkbenchError(f"'{name}' has its own option.", "See `workbench report --help`.")
    return given


def _find_notebooks(notebooks: PathLike | None, lessons: Names) -> list[Path]:
    folder = bundled("notebooks") if notebooks is None else absolute(notebooks)
    named = {find_notebook(str(name), folder) for name in as_list(lessons)}
    sources = sorted(named or folder.glob("*.ipynb"))
    if not sources:
        raise WorkbenchError(f"{folder} holds no notebook.", "`workbench lab DIR` puts them there.")
    for source in (each for each in sources if each.stem in ("index", "report")):
        raise WorkbenchError(f"The report needs the name of {source}.", "Rename the notebook.")
    return sources


def _recording_keys(recording: Watch) -> list[str]:
    """Another recording of the same program and models counts as a new version."""
    digests = sorted({each.digest for each in recording.sessions})
    keys = model_keys([Path(recording.path) / RESULT_FILE])
    return [*keys, origin_key(f"{recording.program} {digests}")]


def _output(
    out: PathLike,
    subject: str,
    keys: list[str],
    files: list[Path],
    sections: list[Section],
    *,
    is_partial: bool,
    is_on_recording: bool,
) -> Output:
    """A report of some sections leaves the others in place, if they are on the same model."""
    names = ["index.html", "report.json", "plotly.min.js"]
    names += [s.name + end for s in sections for end in (".ipynb", ".html", ".json", ".trace.json")]
    tuned = (Path(each.part, "recipe") for each in sections if each.source.stem == ON_TUNING)
    recipes = tuple(f"{each.as_posix()}/" for each in tuned)

    def is_of_another_section(name: str) -> bool:
        return name not in names and not name.startswith(recipes)

    output = Output(
        out,
        "report",
        model=subject,
        keys=keys,
        protect=[*files, *(each.source for each in sections)],
        names=map(glob.escape, [*names, *(f"{each}recipe.py" for each in recipes)]),
        keep=is_partial and is_of_another_section,
    )
    others = [n for n in output.earlier.files if n.endswith(".ipynb") and n not in names]
    remedy = "Give `--out` another folder, or leave out `--lesson`."
    if is_partial and others and output.has_other_version:
        cause = f"{output.folder} holds a report on another version of this model."
        raise WorkbenchError(cause, remedy)
    # Such sections may be on another recording, and may hold a copy of a model from memory.
    if is_partial and others and is_on_recording and not output.earlier.keys:
        raise WorkbenchError(f"{output.folder} holds a report from an earlier release.", remedy)
    return output


def _plain(settings: dict[str, Any], experiment: Experiment, draft: Path) -> dict[str, Any]:
    """Plain values with whole paths, so that an executed notebook runs again from anywhere."""
    if "python" in settings:
        settings["python"] = [each.interpreter.python for each in experiment.machine.runtimes]
    if not isinstance(settings.get("inputs"), str | None):
        work = experiment.workload
        made = {put.name for put in work.generated}
        sets = [each for each in experiment.reference.sets if each.is_supplied]
        place = draft / ("report-inputs" if len(sets) > 1 else "report-inputs.npz")
        for number, each in enumerate(sets):
            given: dict[str, Any] = {
                k: np.asarray(v) for k, v in arrays.load(each.file).items() if k not in made
            }
            given |= {
                name: value.astype(str) for name, value in given.items() if value.dtype == "O"
            }
            file = place / f"{number}.npz" if len(sets) > 1 else place
            file.parent.mkdir(exist_ok=True)
            np.savez(file, **given)
        settings["inputs"] = os.fspath(place)
    return _as_plain(settings)


def _failure(section: Lesson) -> Finding:
    remedy = f"The failing cell is marked in {section.name}.html."
    return Finding("notebook-failed", "error", f"{section.name} failed: {section.error}", remedy)
