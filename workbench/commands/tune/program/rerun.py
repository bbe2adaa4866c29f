"""`--rerun`: run the whole program with and without the final choice, to measure and compare it."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from workbench.commands.tune.confirmation import is_settled
from workbench.commands.tune.findings import rough_gain_findings
from workbench.commands.tune.program.outputs import OutputDifference, compare_content
from workbench.commands.tune.program.starting import MOST_FILES, ProgramRun, ProgramStarter
from workbench.commands.tune.result import ProgramCost, Tuning
from workbench.commands.tune.tuned_file import write_tuned
from workbench.measure import statistics
from workbench.progress import announce
from workbench.results.records import Comparison, Finding
from workbench.results.text import inverse, plain, span
from workbench.worker.processes import describe_exit

_MOST_PAIRS = 7
_ABOUT_THE_PLAN = ("lossy", "gain-rough", "denormals-as-zero", "kept-in-float")
_NEVER_COMPARED = "files outside its folder, and what it sends to servers or databases"


class Rerun:
    """A plain run comes first and last, so the program's files end as it would leave them."""

    def __init__(
        self, starter: ProgramStarter, recorded_status: int | None, seconds: float
    ) -> None:
        self._starter = starter
        self._allowed_statuses = (0, recorded_status or 0)
        self._seconds = seconds
        self._plain: list[ProgramRun] = []
        self._tuned: list[ProgramRun] = []

    def __call__(self, result: Tuning, script: Path) -> Tuning:
        if not result.steps or result.interrupted:
            announce("The program is not run again: there is no finished choice to measure.")
            return result
        least = 2 * statistics.LEAST_ROUNDS + 1
        announce(
            f"Running the program {least} to {2 * _MOST_PAIRS + 1} times, in turns without and "
            "with the tuned settings."
        )
        try:
            failure = self._run_all(script, result.objective)
        except KeyboardInterrupt:
            result = replace(result, interrupted=True)
            failure = "it was interrupted"
        if failure:
            message = f"The program was not measured as a whole, since {failure}."
            remedy = "The gain is the estimate. `--rerun` needs a command that can run many times."
            return result.with_findings([Finding("rerun-failed", "warning", message, remedy)])
        return self._judged(result, script)

    def _run_all(self, script: Path, objective: str) -> str | None:
        """Why it could not be done."""
        began = time.monotonic()
        while True:
            self._plain.append(run := self._starter.run(None))
            if run.status is None:
                return "it did not end within the `--timeout`"
            if run.status not in self._allowed_statuses:
                return f"it {describe_exit(run.status)} without the tuned settings"
            if self._tuned and self._tuned[-1].status != run.status:
                return None
            if len(self._tuned) >= statistics.LEAST_ROUNDS:
                is_late = time.monotonic() - began > self._seconds
                if (
                    is_late
                    or len(self._tuned) >= _MOST_PAIRS
                    or is_settled(self._versus(objective))
                ):
                    return None
            self._tuned.append(self._starter.run(script))

    def _pairs(self, objective: str) -> list[tuple[float, float]]:
        """The first plain run is left out: it may have filled the system's caches."""
        pairs = zip(self._tuned, self._plain[1:], strict=True)
        return [(tuned.cost.of(objective), plain.cost.of(objective)) for tuned, plain in pairs]

    def _versus(self, objective: str) -> Comparison:
        return statistics.compare(*zip(*self._pairs(objective), strict=True))

    def _judged(self, result: Tuning, script: Path) -> Tuning:
        assert result.program is not None
        differences = dict(self._differences())
        unseen = [f"in {name}, {d.unseen}" for name, d in differences.items() if d.unseen]
        message = f"These were not compared: {'; '.join([*unseen, _NEVER_COMPARED])}."
        findings = [Finding("output-not-compared", "info", message, "Check those that matter.")]
        changes = [f"{name}, in {d.changed}" for name, d in differences.items() if d.changed]
        has_failed = "the exit status" in differences

        versus = self._versus(result.objective)
        before = _typical(self._plain[1:])
        after = _typical(self._tuned)
        ratios = {"latency": after.wall_ms / before.wall_ms}
        ratios["cpu"] = after.cpu_ms / max(before.cpu_ms, 1e-9)
        ratios[result.objective] = versus.ratio
        after = before.scaled(ratios["latency"], ratios["cpu"])
        scale = before.of(result.objective) / result.program.before.of(result.objective)
        result = replace(
            result,
            verdict="faster" if versus.verdict == "faster" else "inconclusive",
            speedup=1 / versus.ratio,
            speedup_ci=inverse(versus.ci),
            pairs=tuple(self._pairs(result.objective)),
            attempts=tuple(replace(a, cost=a.cost and a.cost * scale) for a in result.attempts),
            program=replace(
                result.program, per="run", before=before, after=after, evidence="measured"
            ),
            findings=tuple(finding for finding in result.findings if finding.id != "gain-rough"),
        )

        if changes:
            message = (
                f"With the tuned settings, the program's output differs: {'; '.join(changes)}."
            )
            remedy = "The change is lossy. Run the program both ways, and check the difference."
            if has_failed or not result.is_lossy:
                remedy = "They were dropped. If only a time differs there, tune without `--rerun`."
                result = _withdrawn(result, script, "wrong", "the program's output changed")
            findings.append(Finding("program-output-changed", "warning", message, remedy))
        elif versus.verdict in ("slower", "same"):
            reason = f"when run, the program was {span(result.speedup_ci)}× as fast"
            result = _withdrawn(result, script, "no better", reason)
        return result.with_findings([*findings, *rough_gain_findings(result)])

    def _differences(self) -> Iterator[tuple[str, OutputDifference]]:
        statuses = {run.status for run in self._plain}
        if any(run.status not in statuses for run in self._tuned):
            yield "the exit status", OutputDifference(changed="a tuned run")
        for name in self._plain[0].streams:
            contents = ([run.streams[name] for run in runs] for runs in (self._plain, self._tuned))
            yield name, compare_content(*contents)
        if any(run.has_redrawn_lines for run in self._plain):
            yield (
                "what it prints",
                OutputDifference(unseen="the lines that it draws again and again"),
            )
        yield "the files that it writes", self._of_files()

    def _of_files(self) -> OutputDifference:
        """Without the first run, which may have written caches. Their names stay out of results."""
        runs = (*self._plain[1:], *self._tuned)
        if any(run.files is None for run in runs):
            return OutputDifference(unseen=f"all, since its folder holds over {MOST_FILES:,}")
        plain_files = [run.files or {} for run in self._plain[1:]]
        tuned_files = [run.files or {} for run in self._tuned]
        steady = set(plain_files[0]).intersection(*plain_files[1:])
        passing = max(len(files.keys() - steady) for files in plain_files)
        changed = []
        partly_unseen = passing
        # Where the names differ from run to run, a new name says nothing about the tuned runs.
        names = steady if passing else steady.union(*tuned_files)
        for name in sorted(names):
            if name not in steady or any(name not in files for files in tuned_files):
                changed.append(name)
                continue
            contents = ([files[name] for files in side] for side in (plain_files, tuned_files))
            difference = compare_content(*contents)
            changed += [name] if difference.changed else []
            partly_unseen += bool(difference.unseen)
        if changed:
            announce(f"With the tuned settings, {plain(changed[0])} is different.")
        return OutputDifference(
            changed=f"{len(changed):,} of them" if changed else None,
            unseen=f"what varies from run to run in {partly_unseen:,}" if partly_unseen else None,
        )


def _typical(runs: list[ProgramRun]) -> ProgramCost:
    wall_ms = median(run.cost.wall_ms for run in runs)
    return ProgramCost(wall_ms, median(run.cost.cpu_ms for run in runs))


def _withdrawn(result: Tuning, script: Path, outcome: str, reason: str) -> Tuning:
    """The folder then changes nothing."""
    assert result.program is not None
    shutil.rmtree(script.parent)
    write_tuned(script.parent, [])
    attempts = [
        replace(attempt, outcome=outcome, reason=reason)
        if attempt.outcome == "adopted"
        else attempt
        for attempt in result.attempts
    ]
    return replace(
        result,
        verdict="keep-defaults",
        provider=result.baseline,
        steps=(),
        speedup=1,
        speedup_ci=(1, 1),
        pairs=(),
        is_lossy=False,
        error=None,
        cosine=None,
        agreement=None,
        attempts=tuple(attempts),
        program=replace(result.program, after=result.program.before),
        findings=tuple(f for f in result.findings if f.id not in _ABOUT_THE_PLAN),
    )
