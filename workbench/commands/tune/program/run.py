"""Tune a recorded program on a replay, and write the folder that `workbench run` takes."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.tune.confirmation import Outcome, conclude
from workbench.commands.tune.findings import (
    busy_findings,
    lossy_findings,
    lossy_not_tried,
    search_findings,
)
from workbench.commands.tune.program.launching import with_start_of_run
from workbench.commands.tune.program.replay import LiveReplay
from workbench.commands.tune.program.sessions import ProgramRequest
from workbench.commands.tune.program.steps import ProgramSteps
from workbench.commands.tune.program.subject import ProgramConfiguration, ReplayedProgram
from workbench.commands.tune.program.workload import RecordedWork
from workbench.commands.tune.result import Attempt, ProgramCost, TunedProgram, Tuning
from workbench.commands.tune.search import Search
from workbench.commands.tune.tuned_file import write_tuned
from workbench.commands.watch.model_files import folder_name
from workbench.commands.watch.result import Watch
from workbench.commands.watch.saved import check_unchanged, is_private_copy
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.recorder.interception import FLUSH_DENORMALS, weights_of
from workbench.results.output import Output, model_keys
from workbench.results.records import Agreement, Finding
from workbench.results.text import inverse, shell_word
from workbench.runtime.programs import TUNED_FILE

_OBJECTIVES = ("latency", "throughput", "startup", "cpu")
_OF_THE_RECORDING = ("dims", "shapes", "inputs", "fixed_shapes", "session_options", "python")
# It gets the result and its tuned.py before they are published, and may change both.
LastCheck = Callable[[Tuning, Path], Tuning]


def check_goal(request: ProgramRequest) -> None:
    goal = request.goal
    if goal.loop or goal.max_p99_ms or goal.objective not in _OBJECTIVES:
        cause = "A program or a pipeline can be tuned only for its run time or its CPU time."
        raise WorkbenchError(cause, "For p99, memory or a frame rate, tune one model file.")


def check_request(request: ProgramRequest) -> None:
    """All that can be refused without a recording."""
    check_goal(request)
    given = request.settings.keys()
    for name in _OF_THE_RECORDING:
        if name in given:
            cause = f"`{name}` does not apply to a program, which sets this itself."
            raise WorkbenchError(cause, "Leave it out, or tune one model file.")


def tune_recording(
    recording: Watch,
    request: ProgramRequest,
    last_check: LastCheck | None = None,
    recorded: ProgramCost | None = None,
) -> Tuning:
    """The program itself never starts. `recorded` is the cost of a pass, for a pipeline."""
    began = time.monotonic()
    output = _checked_output(recording, request)
    with scratch_folder() as scratch, contextlib.ExitStack() as stack:
        findings = list(busy_findings())
        work = RecordedWork(recording, request, scratch, recorded)
        if work.can_be_replayed:
            result, script = _search(work, scratch, stack, output.folder)
        else:
            script = write_tuned(scratch / "plans", list(work.unreplayed_plans()))
            result = _unchanged_result(work, output.folder)
        stack.close()
        if last_check:
            result = last_check(result, script)
        result = with_start_of_run(result)
        with output.draft() as draft:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(script.parent, draft, ignore=ignore, dirs_exist_ok=True)
            findings += _keep_private(draft, recording, output.folder)
    result = replace(result, seconds=time.monotonic() - began)
    return result.with_findings([*_ready(result), *findings])


def _checked_output(recording: Watch, request: ProgramRequest) -> Output:
    if not recording.main_sessions:
        remedy = "Record a run in which the program calls a model."
        raise WorkbenchError("The recording holds no call to a model.", remedy)
    if request.settings.metric and len(recording.main_sessions) > 1:
        cause = "A metric applies to one model, and there are several here."
        raise WorkbenchError(cause, "Give `--max-changed 2%`, or tune one model file.")
    models = []
    keys = []
    for session in recording.sessions:
        if session.digest:
            check_unchanged(session)
            files = [Path(session.model), *weights_of(Path(session.model))]
            models += files
            keys += model_keys(files)
    return Output(
        request.out, "tune", model=recording.program, keys=keys, protect=models, names=[TUNED_FILE]
    )


def _search(
    work: RecordedWork, scratch: Path, stack: contextlib.ExitStack, home: Path
) -> tuple[Tuning, Path]:
    program = ReplayedProgram(work, scratch)
    stack.enter_context(program.stack)
    search = Search(program, program.defaults, is_timed=True, name="as it is")
    steps = ProgramSteps(program, lambda: search.has_ended, stack)
    search.run(steps.stages, steps.converters)
    outcome = conclude(search)
    result = _result(program, search, outcome, home)
    findings = [*outcome.findings, *_of_changes(program, outcome.shipped.configuration)]
    result = result.with_findings([*findings, *search_findings(result, search)])
    return result, outcome.shipped.script


def _unchanged_result(work: RecordedWork, home: Path, cost: ProgramCost | None = None) -> Tuning:
    recording = work.recording
    cost = cost or ProgramCost(recording.wall_ms, recording.cpu_ms or 0)
    main = recording.main_sessions[0]
    left_alone = [
        Attempt(name=recording.sessions[place].name, outcome="left out", reason=why)
        for place, why in sorted(work.left_alone.items())
    ]
    return Tuning(
        environment=recording.environment,
        objective=work.goal.objective,
        provider=main.provider,
        baseline=main.provider,
        evidence=main.evidence,
        verdict="inconclusive",
        steps=(),
        speedup=1,
        speedup_ci=(1, 1),
        pairs=(),
        recipe=str(home / TUNED_FILE),
        is_lossy=False,
        error=None,
        cosine=None,
        frames=None,
        fits=None,
        attempts=(Attempt(name="as it is", outcome="start", cost=cost.wall_ms), *left_alone),
        interrupted=False,
        seconds=0,
        program=TunedProgram(
            name=recording.program, per="run", before=cost, after=cost, evidence="estimated"
        ),
    ).with_findings(list(_not_tuned(work)))


def _not_tuned(work: RecordedWork) -> Iterator[Finding]:
    for place, why in sorted(work.left_alone.items()):
        session = work.recording.sessions[place]
        if session in work.recording.main_sessions:
            remedy = "`workbench report` on the recording says what else could make it faster."
            if not session.digest:
                remedy = "Record it without `--no-inputs`, and with the model in a file of its own."
            yield Finding(
                "model-not-tuned", "warning", f"{session.name} was not tuned: {why}.", remedy
            )


def _result(
    program: ReplayedProgram,
    search: Search[ProgramConfiguration, LiveReplay],
    outcome: Outcome[ProgramConfiguration],
    home: Path,
) -> Tuning:
    work = program.work
    chosen = outcome.shipped.configuration
    before = after = program.recorded_cost
    if confirmed := outcome.confirmed:
        wall_ratio = confirmed.after.input_ms / confirmed.before.input_ms
        cpu_ratio = confirmed.after.cpu_ms / max(confirmed.before.cpu_ms, 1e-9)
        after = before.scaled(wall_ratio, cpu_ratio)
    unchanged = _unchanged_result(work, home, before)
    agreements = [quality.agreement for quality in program.qualities.values()]
    cosines = [agreement.cosine for agreement in agreements if agreement.cosine is not None]
    main_place = work.recording.sessions.index(work.recording.main_sessions[0])
    main = chosen.sessions.get(main_place)
    is_whole = not any(finding.id == "model-not-tuned" for finding in unchanged.findings)
    return replace(
        unchanged,
        provider=main.target.provider.name if main else unchanged.provider,
        verdict=outcome.verdict if is_whole or chosen.steps else "inconclusive",
        steps=tuple(step.title for step in chosen.steps),
        speedup=1 / outcome.versus.ratio,
        speedup_ci=inverse(outcome.versus.ci),
        pairs=tuple(confirmed.pairs) if confirmed else (),
        is_lossy=any(own.is_lossy for own in chosen.sessions.values()),
        error=max((agreement.error or 0 for agreement in agreements), default=None),
        cosine=min(cosines, default=None),
        agreement=max(agreements, key=_damage, default=None),
        attempts=(*search.attempts(before.of(work.goal.objective)), *unchanged.attempts[1:]),
        untried=tuple(search.untried),
        interrupted=search.interrupted,
        program=TunedProgram(
            name=work.recording.program,
            per=work.estimator.per,
            before=before,
            after=after,
            evidence="estimated",
        ),
    )


def _damage(agreement: Agreement) -> tuple[float, float]:
    return agreement.answers_changed or 0, agreement.error or 0


def _of_changes(program: ReplayedProgram, chosen: ProgramConfiguration) -> Iterator[Finding]:
    work = program.work
    for session in work.setup.sessions:
        own = chosen.sessions[session.place]
        if own.is_lossy:
            agreement = program.qualities[session.place].agreement
            recipes = program.benches[session.place].recipes
            yield from lossy_findings(f"The tuned {session.name}", own, agreement, recipes)
    is_flushed = any(
        FLUSH_DENORMALS
        in own.target.session_options.keys() - defaults.target.session_options.keys()
        for own, defaults in zip(
            chosen.sessions.values(), program.defaults.sessions.values(), strict=True
        )
    )
    if is_flushed:
        message = (
            "Denormal numbers, such as 1e-40, are treated as zero. On the thread that creates the "
            "first session, that holds for all code, numpy included."
        )
        remedy = "Check that no other part of the program needs such small numbers."
        yield Finding("denormals-as-zero", "info", message, remedy)
    has_fp32 = any(session.graph.precision == "fp32" for session in work.setup.sessions)
    if has_fp32 and not work.goal.allows_loss(work.request.settings):
        yield lossy_not_tried()


def _keep_private(draft: Path, recording: Watch, home: Path) -> Iterator[Finding]:
    """A conversion of a model from the program's memory is as private as that model."""
    for session in recording.sessions:
        place = Path("models", folder_name(session.name))
        if is_private_copy(session, recording) and (draft / place).is_dir():
            for file in (draft / place).rglob("*"):
                file.chmod(0o700 if file.is_dir() else 0o600)
            message = (
                f"{home / place} holds a version of {session.name}, which the program loads from "
                "memory, in clear. Only you can read it."
            )
            remedy = "If that model is secret, do not ship this folder."
            yield Finding("model-saved", "warning", message, remedy)


def _ready(result: Tuning) -> Iterator[Finding]:
    if result.steps:
        folder = shell_word(str(Path(result.recipe).parent))
        remedy = (
            f"Start your program as `workbench run {folder} -- COMMAND`, or `import tuned` in it."
        )
        yield Finding("recipe-ready", "info", f"The tuned settings are in {result.recipe}.", remedy)
