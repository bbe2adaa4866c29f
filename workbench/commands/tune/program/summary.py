"""Make the result of tuning a program, with its findings."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from workbench.commands.tune.confirmation import Outcome, compare_pairs
from workbench.commands.tune.findings import (
    denormals_as_zero,
    lossy_findings,
    lossy_not_tried,
    search_findings,
)
from workbench.commands.tune.program.estimate import NEARLY_ZERO_MS
from workbench.commands.tune.program.replay import LiveReplay
from workbench.commands.tune.program.subject import ProgramConfiguration, ReplayedProgram
from workbench.commands.tune.program.workload import RecordedWork
from workbench.commands.tune.restating import on_final_scale
from workbench.commands.tune.result import Attempt, ProgramCost, TunedProgram, Tuning
from workbench.commands.tune.search import Search
from workbench.measure import statistics
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.records import Agreement, Finding
from workbench.results.text import duration, inverse, shell_word
from workbench.runtime.programs import TUNED_FILE

_STARTS_OF_RUN = 3  # The quickest counts: the others met a busy machine or a cold cache.
_IMPORTS_OF_RUN = "import workbench.cli, workbench.commands.run.run"


def unchanged_result(work: RecordedWork, home: Path, cost: ProgramCost | None = None) -> Tuning:
    """Return a result that changes nothing. By default its cost is that of the recording."""
    recording = work.recording
    if cost is None:
        cost = ProgramCost(recording.wall_ms, recording.cpu_ms or 0)
    attempts = [Attempt(name="as it is", outcome="start", cost=cost.wall_ms)]
    for place, reason in sorted(work.left_alone.items()):
        name = recording.sessions[place].name
        attempts.append(Attempt(name=name, outcome="left out", reason=reason))
    main = recording.main_sessions[0]
    result = Tuning(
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
        attempts=tuple(attempts),
        interrupted=False,
        seconds=0,
        program=TunedProgram(
            name=recording.program,
            per="run",
            before=cost,
            after=cost,
            evidence="estimated",
            untuned=_unreplayed(work),
        ),
    )
    return result.with_findings(list(_untuned_findings(work)))


def searched_result(
    program: ReplayedProgram,
    search: Search[ProgramConfiguration, LiveReplay],
    outcome: Outcome[ProgramConfiguration],
    home: Path,
    unopened: list[str],
) -> Tuning:
    """Return the result of a search, whose times are estimated from the replay.

    `unopened` names the main models whose own steps could not be tried.
    """
    work = program.work
    chosen = outcome.shipped.configuration
    before = after = program.recorded_cost
    if confirmed := outcome.confirmed:
        wall_ratio = confirmed.after.input_ms / confirmed.before.input_ms
        cpu_ratio = confirmed.after.cpu_ms / max(confirmed.before.cpu_ms, NEARLY_ZERO_MS)
        after = before.scaled(wall_ratio, cpu_ratio)
        if before.calls_ms and program.confirming:
            before, after = _with_parts(work, before, after, program.confirming)
    unchanged = unchanged_result(work, home, before)

    provider = unchanged.provider
    main_place = work.recording.sessions.index(work.recording.main_sessions[0])
    if main_place in chosen.sessions:
        provider = chosen.sessions[main_place].target.provider.name
    verdict = outcome.verdict
    if not chosen.steps and any(finding.id == "model-not-tuned" for finding in unchanged.findings):
        verdict = "inconclusive"
    agreements = [quality.agreement for quality in program.qualities.values()]
    cosines = [agreement.cosine for agreement in agreements if agreement.cosine is not None]
    is_whole_run = work.estimator.per == "run"
    attempts = on_final_scale(search.log, before.of(work.goal.objective), outcome.versus.ratio)
    left_alone = unchanged.attempts[1:]

    result = replace(
        unchanged,
        provider=provider,
        verdict=verdict,
        steps=tuple(step.title for step in chosen.steps),
        speedup=1 / outcome.versus.ratio,
        speedup_ci=inverse(outcome.versus.ci),
        pairs=outcome.pairs,
        is_lossy=any(quality.is_lossy for quality in program.qualities.values()),
        error=max((agreement.error or 0 for agreement in agreements), default=None),
        cosine=min(cosines, default=None),
        agreement=max(agreements, key=_damage, default=None),
        attempts=(*attempts, *left_alone),
        untried=tuple(search.untried),
        interrupted=search.interrupted,
        program=TunedProgram(
            name=work.recording.program,
            per=work.estimator.per,
            before=before,
            after=after,
            evidence="estimated",
            untuned=(*_unreplayed(work), *unopened),
            recorder_ms=work.recording.wall_ms - before.wall_ms if is_whole_run else 0,
        ),
    )
    findings = [*outcome.findings, *_change_findings(program, chosen)]
    return result.with_findings([*findings, *search_findings(result, search)])


def _unreplayed(work: RecordedWork) -> tuple[str, ...]:
    recording = work.recording
    sessions = [recording.sessions[place] for place in sorted(work.left_alone)]
    return tuple(session.name for session in sessions if session in recording.main_sessions)


def _with_parts(
    work: RecordedWork,
    before: ProgramCost,
    after: ProgramCost,
    pairs: list[tuple[ProgramCost, ProgramCost]],
) -> tuple[ProgramCost, ProgramCost]:
    """Add to both costs their calls, their sessions and, for a language model, its pace."""
    calls_ms = median(tuned.calls_ms or 0 for tuned, _ in pairs)
    sessions_ms = median(tuned.sessions_ms or 0 for tuned, _ in pairs)
    after = replace(after, calls_ms=calls_ms, sessions_ms=sessions_ms)
    writers = [session.generation for session in work.recording.sessions if session.generation]
    if len(writers) == 1 and before.calls_ms:
        tokens = writers[0].new_tokens  # The time of all calls counts, prompts included.
        before = replace(before, tokens_per_second=1000 * tokens / before.calls_ms)
        after = replace(after, tokens_per_second=1000 * tokens / calls_ms)
    return before, after


def _damage(agreement: Agreement) -> tuple[float, float]:
    return agreement.answers_changed or 0, agreement.error or 0


def with_start_of_run(result: Tuning) -> Tuning:
    """Count the start of `workbench run`, which is a Python program too, against the gain.

    Where that would use up the gain, the figure stays that of `import tuned`, and says so.
    """
    program = result.program
    if not (program and result.steps and program.per == "run"):
        return result
    start_ms = min(_time_start_of_run() for _ in range(_STARTS_OF_RUN))
    tuned = program.after
    after = replace(tuned, wall_ms=tuned.wall_ms + start_ms, cpu_ms=tuned.cpu_ms + start_ms)
    speedup = program.before.of(result.objective) / after.of(result.objective)
    if speedup < 1 + statistics.MARGIN:
        message = (
            f"This gain is for `import tuned`. Starting `workbench run` takes "
            f"{duration(start_ms)}, which uses it up."
        )
        remedy = "Put the tuned folder on the program's path, and write `import tuned` in it."
        data = {"start_ms": start_ms}
        finding = Finding("gain-needs-import", "warning", message, remedy, data=data)
        return result.with_findings([finding])
    pairs = tuple((tuned + start_ms, plain) for tuned, plain in result.pairs)
    versus = statistics.restated(compare_pairs(pairs), 1 / speedup)
    return replace(
        result,
        speedup=speedup,
        speedup_ci=inverse(versus.ci),
        pairs=pairs,
        program=replace(program, after=after),
    )


def _time_start_of_run() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", _IMPORTS_OF_RUN], stdin=subprocess.DEVNULL, check=False)
    return (time.perf_counter() - start) * 1000


def ready_findings(result: Tuning) -> Iterator[Finding]:
    """Say how to use the tuned folder, if it changes anything."""
    if result.steps:
        folder = shell_word(str(Path(result.recipe).parent))
        message = f"The tuned settings are in {result.recipe}."
        remedy = (
            f"Start your program as `workbench run {folder} -- COMMAND`, or `import tuned` in it."
        )
        yield Finding("recipe-ready", "info", message, remedy, subject=result.recipe)


def _untuned_findings(work: RecordedWork) -> Iterator[Finding]:
    for place, reason in sorted(work.left_alone.items()):
        session = work.recording.sessions[place]
        if session not in work.recording.main_sessions:
            continue
        remedy = "`workbench report` on the recording says what else could make it faster."
        if not session.digest:
            remedy = "Record it without `--no-inputs`, and with the model in a file of its own."
        yield Finding(
            "model-not-tuned",
            "warning",
            f"{session.name} was not tuned: {reason}.",
            remedy,
            subject=session.name,
            data={"reason": reason},
        )


def _change_findings(program: ReplayedProgram, chosen: ProgramConfiguration) -> Iterator[Finding]:
    """Say what the chosen steps do besides saving time, and what was not allowed."""
    work = program.work
    flushes_denormals = False
    for session in work.setup.sessions:
        configuration = chosen.sessions[session.place]
        quality = program.qualities.get(session.place)
        if quality and quality.is_lossy:
            agreement = quality.agreement
            recipes = program.benches[session.place].recipes
            yield from lossy_findings(configuration, agreement, recipes, session=session.name)
        if configuration.adds_session_option(FLUSH_DENORMALS, session.defaults):
            flushes_denormals = True
    if flushes_denormals:
        yield denormals_as_zero("Check that no other part of the program needs such small numbers.")
    has_fp32 = any(session.graph.precision == "fp32" for session in work.setup.sessions)
    if has_fp32 and not work.goal.allows_loss(work.request.settings):
        yield lossy_not_tried()
