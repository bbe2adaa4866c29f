"""Take a model through every notebook, and leave them with their results and an HTML report."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from workbench.arguments import Names, Pairs, as_amount, as_list, as_pairs, is_unset
from workbench.batch.execution import (
    Extent,
    collect,
    execute,
    find_notebook,
)
from workbench.batch.kernel import Kernel
from workbench.batch.report.left_out import left_out, remove_possible_copies
from workbench.batch.report.parameters import (
    as_plain,
    check_declared,
    model_parameters,
    rerunnable,
    set_only,
)
from workbench.batch.report.relevance import for_this_user, without_idle_tuning
from workbench.batch.report.remedies import Invocation
from workbench.batch.report.request import ReportRequest
from workbench.batch.report.result import Lesson, Report
from workbench.batch.report.sections import (
    ON_CONVERSIONS,
    ON_TUNING,
    Section,
    in_running_order,
    model_sections,
    recorded_sections,
)
from workbench.batch.report.summary import summarize
from workbench.commands.providers.run import fetch_needed, fetch_runtimes
from workbench.commands.watch.result import RESULT_FILE, Watch
from workbench.commands.watch.saved import open_recording
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, bundled, scratch_folder, write_file
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings, SharedOptions
from workbench.measure.sharing import FOLDER_VARIABLE, TAKES_EMULATORS, SharedFacts
from workbench.models.graph import Graph
from workbench.models.locate import open_model
from workbench.options import OUT_FOLDER_FLAG, PROVIDER_FLAG, Flag
from workbench.privacy import Scrubber, keeping_private
from workbench.progress import announce
from workbench.results.output import Output, model_keys, origin_key
from workbench.results.records import Finding
from workbench.runtime.machine import survey_machine

# Its weights are listed as inputs, as in many exports, and that costs time on any CPU.
SAMPLE = "sample:denoiser"
_SAMPLE_LOOP = {"feed": {"refined": "image"}, "steps": 3}  # for the section on copies
# An emulator takes seconds for a model of this size, and minutes for a large one.
_MOST_BYTES_EMULATED = 10**7
_DEFAULT_FOLDER = "workbench-report"
_SECTION_SUFFIXES = (".ipynb", ".html", ".json", ".trace.json")


@dataclass(frozen=True, kw_only=True)
class _ReportPlan:
    """What a report is on, and the sections that will run."""

    subject: str  # the name of the model or the program
    keys: list[str]  # see `model_keys`
    files: list[Path]  # of the models
    sections: list[Section]
    left_out: dict[str, Finding]  # by the name of a recorded model


def report(
    model: PathLike = SAMPLE,
    providers: Annotated[Names, PROVIDER_FLAG] = None,
    *,
    out: Annotated[PathLike, OUT_FOLDER_FLAG] = _DEFAULT_FOLDER,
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

    It runs the notebooks, and says what to do. Tuning tries nothing lossy without `min_cosine` or
    `max_changed`.

    Args:
        model: A model, or the folder that `watch` wrote.
        providers: An execution provider, such as cpu, cuda, webgpu or qnn. By default, all that run
            on this machine. For a model over 10 MB, an emulated one runs only with `fetch`.
        out: The report's folder. Open index.html in it.
        fetch: First download the providers that this machine needs.
        feed: Run the model in a loop, and feed this output back to this input. In Python:
            `{"OUT": "IN"}`. It is for the section on copies, as `steps` and `pipeline` are.
        steps: The number of steps of the loop. Default: 30.
        pipeline: A Python file that connects several models. Their copies are counted together.
        min_cosine: Allow fp16 and int8 if the outputs keep their answers, and this cosine
            similarity.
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
    parsed = Settings.parse(settings)
    sources = _find_notebooks(notebooks, lessons)
    further = as_pairs(parameters, "NAME=VALUE")
    check_declared(further, sources)
    given_settings = {name: parsed[name] for name in set_only(settings)}
    asked: dict[str, Any] = {
        "feed": as_pairs(feed, "NAME=VALUE") or None,
        "steps": steps,
        "min_cosine": min_cosine,
        "providers": as_list(providers) or None,
    }

    is_partial = bool(as_list(lessons))
    typed = asked | _as_typed(given_settings, settings, out)
    typed |= {"parameters": further, "notebooks": notebooks, "pipeline": pipeline}
    recording = open_recording(model)
    if recording:
        if not is_unset(pipeline):
            raise WorkbenchError("A recording names its own models.", "Leave out `--pipeline`.")
        given = set_only(asked) | as_plain(given_settings) | further
        plan = _plan_for_recording(recording, sources, given)
    else:
        graph = open_model(model)
        if str(model) == SAMPLE and is_unset(feed) and is_unset(pipeline):
            asked |= _SAMPLE_LOOP | set_only({"steps": steps})
        asked |= model_parameters(model, graph, pipeline, asked["feed"], asked["steps"])
        sections = model_sections(sources, further, with_all=is_partial or teaching)
        plan = _plan_for_model(graph, sections)

    cosine = further.get("min_cosine", min_cosine)
    request = ReportRequest(
        invocation=Invocation(os.fspath(model), set_only(typed)),
        out=os.fspath(out),
        providers=tuple(as_list(providers)),
        min_cosine=None if is_unset(cosine) else as_amount(cosine, "`--min-cosine`"),
        recording=recording,
        allows_changes=parsed.max_changed is not None,
        budget=parsed.budget,
        left_out=plan.left_out,
    )
    if fetch:
        fetch_runtimes(parsed.python)
    output = _output(out, plan, is_partial=is_partial, is_on_recording=recording is not None)

    with (
        keeping_private(keep_private),
        output.draft() as draft,
        scratch_folder() as shared_folder,
        Kernel({**os.environ, FOLDER_VARIABLE: str(shared_folder)}) as kernel,
    ):
        if notebooks is None and not teaching:
            kernel.warm_up()
        facts = SharedFacts(shared_folder)
        is_small = sum(file.stat().st_size for file in plan.files) <= _MOST_BYTES_EMULATED
        facts.first(TAKES_EMULATORS, is_small or fetch or teaching or is_partial)
        index = str(output.folder / "index.html")
        if recording:
            common = {}
            environment = recording.environment
            result = Report(environment=environment, program=plan.subject, index=index, lessons=())
        else:  # A model that cannot run is one error, not one in each section.
            with Experiment(model, providers, parsed, shared=facts) as experiment:
                common = set_only(rerunnable(given_settings, experiment, draft) | asked) | further
            environment = experiment.runtime.environment
            record = experiment.workload.record
            result = Report(environment=environment, model=record, index=index, lessons=())
        if fetch:
            fetch_needed(survey_machine(parsed.python), as_list(providers))
        extent: Extent = "everything" if teaching else "the model"
        executed = _run_sections(plan.sections, common, extent, kernel, draft)
        return _conclude(result, executed, request, draft)


def _as_typed(parsed: dict[str, Any], given: dict[str, Any], out: PathLike) -> dict[str, Any]:
    """Return the settings for a command line. Paths stay as short as the user gave them."""
    typed = dict(parsed)
    for name in ("inputs", "metric"):
        typed[name] = given.get(name) if isinstance(given.get(name), str | Path) else None
    if os.fspath(out) != _DEFAULT_FOLDER:
        typed["out"] = out
    return typed


def _find_notebooks(notebooks: PathLike | None, lessons: Names) -> list[Path]:
    folder = bundled("notebooks") if notebooks is None else absolute(notebooks)
    named = {find_notebook(str(name), folder) for name in as_list(lessons)}
    sources = sorted(named or folder.glob("*.ipynb"))
    if not sources:
        raise WorkbenchError(f"{folder} holds no notebook.", "`workbench lab DIR` puts them there.")
    for source in sources:
        if source.stem in ("index", "report"):
            raise WorkbenchError(f"The report needs the name of {source}.", "Rename the notebook.")
    return sources


def _plan_for_model(graph: Graph, sections: list[Section]) -> _ReportPlan:
    return _ReportPlan(
        subject=graph.path.name,
        keys=model_keys(graph.files),
        files=graph.files,
        sections=sections,
        left_out={},
    )


def _plan_for_recording(
    recording: Watch, sources: list[Path], given: dict[str, Any]
) -> _ReportPlan:
    sections = recorded_sections(recording, sources, given)
    omitted = left_out(recording, sources)
    if not (sections or omitted):
        raise WorkbenchError("No section applies to this recording.", "Leave out `--lesson`.")
    # Another recording of the same program and models counts as a new version.
    digests = sorted({session.digest for session in recording.sessions})
    keys = model_keys([Path(recording.path) / RESULT_FILE])
    keys.append(origin_key(f"{recording.program} {digests}"))
    return _ReportPlan(
        subject=recording.program,
        keys=keys,
        files=[Path(session.model) for session in recording.main_sessions if session.model],
        sections=sections,
        left_out=omitted,
    )


def _output(out: PathLike, plan: _ReportPlan, *, is_partial: bool, is_on_recording: bool) -> Output:
    """A report of some sections leaves the others in place, if they are on the same model."""
    names = ["index.html", "report.json", "plotly.min.js"]
    recipe_folders = []
    for section in plan.sections:
        names += [section.name + suffix for suffix in _SECTION_SUFFIXES]
        if section.source.stem == ON_TUNING:
            recipe_folders.append(Path(section.part, "recipe").as_posix() + "/")
    recipes = [folder + name for folder in recipe_folders for name in ("recipe.py", "tuned.py")]

    def is_kept(name: str) -> bool:
        return name not in names and not name.startswith(tuple(recipe_folders))

    output = Output(
        out,
        "report",
        model=plan.subject,
        keys=plan.keys,
        protect=[*plan.files, *(section.source for section in plan.sections)],
        names=[glob.escape(name) for name in names + recipes],
        keep=is_kept if is_partial else False,
    )
    other_files = output.earlier.files.keys() - names
    if is_partial and any(name.endswith(".ipynb") for name in other_files):
        remedy = "Give `--out` another folder, or leave out `--lesson`."
        if output.has_other_version:
            cause = f"{output.folder} holds a report on another version of this model."
            raise WorkbenchError(cause, remedy)
        # Such sections may be on another recording, and may hold a copy of a model from memory.
        if is_on_recording and not output.earlier.keys:
            raise WorkbenchError(f"{output.folder} holds a report from an earlier release.", remedy)
    return output


def _run_sections(
    sections: list[Section], common: dict[str, Any], extent: Extent, kernel: Kernel, draft: Path
) -> list[Lesson]:
    from workbench.batch import pages  # slow, so only now that the kernel is importing too

    pages.exporter()
    executed = {}
    for number, section in enumerate(in_running_order(sections), 1):
        announce(f"Running {section.name} ({number} of {len(sections)})")
        parameters = common | section.parameters
        tuning = draft / section.part / f"{ON_TUNING}.json"
        if section.source.stem == ON_CONVERSIONS and tuning.is_file():
            parameters["tuning"] = str(tuning)
        lesson = execute(section.source, draft, parameters, extent, kernel, section.part)
        if section.subject:
            lesson = replace(lesson, title=f"{section.subject}: {lesson.title}")
        executed[section.name] = lesson
    return [executed[section.name] for section in sections]


def _conclude(
    result: Report, executed: list[Lesson], request: ReportRequest, draft: Path
) -> Report:
    """Complete the result from what the sections saved, and write it and its pages to the draft."""
    from workbench.batch import pages

    removed = []
    if request.recording:
        removed = remove_possible_copies(request.recording, draft)
    executed, saved = collect(draft, executed)
    executed, results = for_this_user(executed, saved, request)

    summary, of_sections = summarize(executed, results, request, draft)
    executed, results = without_idle_tuning(executed, results, summary)
    findings = [_failure(section) for section in executed if section.error]
    findings += [*request.left_out.values(), *removed, *of_sections]
    result = replace(result, lessons=tuple(executed), summary=summary).with_findings(findings)
    write_file(draft / "report.json", Scrubber().json(msgspec.json.encode(result)))
    pages.write_report(draft, result.shareable(), results)
    return result


def _failure(section: Lesson) -> Finding:
    return Finding(
        "notebook-failed",
        "error",
        f"{section.name} failed: {section.error}",
        f"The failing cell is marked in {section.name}.html.",
        subject=section.name,
        data={"error": section.error},
    )
