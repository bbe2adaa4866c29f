"""`--rerun`: run the whole program with and without the final choice, to measure and compare it."""

import shutil
import time
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from workbench.commands.tune.confirmation import compare_pairs, is_settled
from workbench.commands.tune.findings import rough_gain_findings
from workbench.commands.tune.program.estimate import NEARLY_ZERO_MS
from workbench.commands.tune.program.outputs import OutputDifference, compare_content
from workbench.commands.tune.program.starting import MOST_FILES, ProgramRun, ProgramStarter
from workbench.commands.tune.restating import scale_costs
from workbench.commands.tune.result import ProgramCost, Tuning
from workbench.commands.tune.subject import Costs
from workbench.commands.tune.tuned_file import write_tuned
from workbench.measure import statistics
from workbench.progress import announce
from workbench.results.records import Comparison, Finding
from workbench.results.text import inverse, plain, span
from workbench.worker.processes import describe_exit

_MOST_PAIRS = 7  # Each is two runs of the user's whole program, with all of its effects.
_ABOUT_THE_PLAN = ("lossy", "gain-rough", "denormals-as-zero", "kept-in-float")
_NEVER_COMPARED = "files outside its folder, and what it sends to servers or databases"


class Rerun:
    """Runs the program in turns without and with the tuned settings.

    A plain run comes first and last, so the program's files end as it would leave them.
    """

    def __init__(
        self, starter: ProgramStarter, recorded_status: int | None, seconds: float
    ) -> None:
        self._starter = starter
        self._allowed_statuses = (0, recorded_status or 0)
        self._seconds = seconds
        self._plain: list[ProgramRun] = []
        self._tuned: list[ProgramRun] = []

    def check(self, result: Tuning, script: Path) -> Tuning:
        """Return the result as measured, and remove harmful or useless settings from `script`."""
        if not result.steps or result.interrupted:
            announce("The program is not run again: there is no finished choice to measure.")
            return result
        least_runs = 2 * statistics.LEAST_ROUNDS + 1
        most_runs = 2 * _MOST_PAIRS + 1
        announce(
            f"Running the program {least_runs} to {most_runs} times, in turns without and "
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
            finding = Finding("rerun-failed", "warning", message, remedy, data={"reason": failure})
            return result.with_findings([finding])
        return self._judged(result, script)

    def _run_all(self, script: Path, objective: str) -> str | None:
        """Run pairs until enough is known. Return the reason if that could not be done."""
        deadline = time.monotonic() + self._seconds
        while True:
            run = self._starter.run(None)
            self._plain.append(run)
            if run.status is None:
                return "it did not end within the `--timeout`"
            if run.status not in self._allowed_statuses:
                return f"it {describe_exit(run.status)} without the tuned settings"
            if self._has_enough(objective, deadline):
                return None
            self._tuned.append(self._starter.run(script))

    def _has_enough(self, objective: str, deadline: float) -> bool:
        if self._tuned and self._tuned[-1].status != self._plain[-1].status:
            return True
        if len(self._tuned) < statistics.LEAST_ROUNDS:
            return False
        if time.monotonic() > deadline or len(self._tuned) >= _MOST_PAIRS:
            return True
        return is_settled(compare_pairs(self._pairs(objective)))

    @property
    def _later_plain(self) -> list[ProgramRun]:
        """The plain runs without the first, which may have filled caches or written them."""
        return self._plain[1:]

    def _pairs(self, objective: str) -> list[Costs]:
        pairs = []
        for tuned_run, plain_run in zip(self._tuned, self._later_plain, strict=True):
            pairs.append((tuned_run.cost.of(objective), plain_run.cost.of(objective)))
        return pairs

    def _judged(self, result: Tuning, script: Path) -> Tuning:
        differences = self._differences()
        findings = [_not_compared(differences)]
        versus = compare_pairs(self._pairs(result.objective))
        result = self._as_measured(result, versus)

        if any(difference.changed for difference in differences.values()):
            remedy = "The change is lossy. Run the program both ways, and check the difference."
            if self._status_changed() or not result.is_lossy:
                remedy = "They were dropped. If only a time differs there, tune without `--rerun`."
                result = _withdrawn(result, script, "wrong", "the program's output changed")
            findings.append(_output_changed(differences, remedy))
        elif versus.verdict in ("slower", "same"):
            reason = f"when run, the program was {span(result.speedup_ci)}× as fast"
            result = _withdrawn(result, script, "no better", reason)
        return result.with_findings([*findings, *rough_gain_findings(result)])

    def _as_measured(self, result: Tuning, versus: Comparison) -> Tuning:
        """Return the result with the times of these runs in place of its estimates."""
        assert result.program is not None
        objective = result.objective
        before = _typical(self._later_plain)
        typical_tuned = _typical(self._tuned)
        ratios = {
            "latency": typical_tuned.wall_ms / before.wall_ms,
            "cpu": typical_tuned.cpu_ms / max(before.cpu_ms, NEARLY_ZERO_MS),
        }
        ratios[objective] = versus.ratio  # so that the two times divide to the gain
        after = before.scaled(ratios["latency"], ratios["cpu"])
        scale = before.of(objective) / result.program.before.of(objective)
        return replace(
            result,
            verdict="faster" if versus.verdict == "faster" else "inconclusive",
            speedup=1 / versus.ratio,
            speedup_ci=inverse(versus.ci),
            pairs=tuple(self._pairs(objective)),
            attempts=scale_costs(result.attempts, scale),
            program=replace(
                result.program, per="run", before=before, after=after, evidence="measured"
            ),
            findings=tuple(finding for finding in result.findings if finding.id != "gain-rough"),
        )

    def _status_changed(self) -> bool:
        plain_statuses = {run.status for run in self._plain}
        return any(run.status not in plain_statuses for run in self._tuned)

    def _differences(self) -> dict[str, OutputDifference]:
        """Compare each kind of output, under the name that the user reads."""
        differences = {}
        if self._status_changed():
            differences["the exit status"] = OutputDifference(changed="a tuned run")
        for name in self._plain[0].streams:
            plain_contents = [run.streams[name] for run in self._plain]
            tuned_contents = [run.streams[name] for run in self._tuned]
            differences[name] = compare_content(plain_contents, tuned_contents)
        if any(run.has_redrawn_lines for run in self._plain):
            unseen = "the lines that it draws again and again"
            differences["what it prints"] = OutputDifference(unseen=unseen)
        differences["the files that it writes"] = _compare_files(self._later_plain, self._tuned)
        return differences


def _compare_files(plain_runs: list[ProgramRun], tuned_runs: list[ProgramRun]) -> OutputDifference:
    """Compare the files that the runs wrote. Their names stay out of the result."""
    if any(run.files is None for run in (*plain_runs, *tuned_runs)):
        return OutputDifference(unseen=f"all, since its folder holds over {MOST_FILES:,}")
    plain_files = [run.files or {} for run in plain_runs]
    tuned_files = [run.files or {} for run in tuned_runs]
    steady_names = set(plain_files[0]).intersection(*plain_files[1:])
    partly_unseen = max(len(files.keys() - steady_names) for files in plain_files)
    names = steady_names
    # Where the names differ from run to run, a new name says nothing about the tuned runs.
    if not partly_unseen:
        names = steady_names.union(*tuned_files)

    changed = []
    for name in sorted(names):
        if name not in steady_names or any(name not in files for files in tuned_files):
            changed.append(name)
            continue
        plain_contents = [files[name] for files in plain_files]
        tuned_contents = [files[name] for files in tuned_files]
        difference = compare_content(plain_contents, tuned_contents)
        if difference.changed:
            changed.append(name)
        if difference.unseen:
            partly_unseen += 1

    if changed:
        announce(f"With the tuned settings, {plain(changed[0])} is different.")
    return OutputDifference(
        changed=f"{len(changed):,} of them" if changed else None,
        unseen=f"what varies from run to run in {partly_unseen:,}" if partly_unseen else None,
    )


def _not_compared(differences: dict[str, OutputDifference]) -> Finding:
    unseen = {name: part.unseen for name, part in differences.items() if part.unseen}
    listed = [f"in {name}, {what}" for name, what in unseen.items()]
    message = f"These were not compared: {'; '.join([*listed, _NEVER_COMPARED])}."
    remedy = "Check those that matter."
    return Finding("output-not-compared", "info", message, remedy, data={"unseen": unseen})


def _output_changed(differences: dict[str, OutputDifference], remedy: str) -> Finding:
    changed = {name: part.changed for name, part in differences.items() if part.changed}
    listed = "; ".join(f"{name}, in {where}" for name, where in changed.items())
    message = f"With the tuned settings, the program's output differs: {listed}."
    return Finding("program-output-changed", "warning", message, remedy, data={"changed": changed})


def _typical(runs: list[ProgramRun]) -> ProgramCost:
    wall_ms = median(run.cost.wall_ms for run in runs)
    cpu_ms = median(run.cost.cpu_ms for run in runs)
    return ProgramCost(wall_ms, cpu_ms)


def _withdrawn(result: Tuning, script: Path, outcome: str, reason: str) -> Tuning:
    """Take back all steps: empty the folder of plans, and return a result that says so."""
    assert result.program is not None
    shutil.rmtree(script.parent)
    write_tuned(script.parent, [])
    attempts = []
    for attempt in result.attempts:
        if attempt.outcome == "adopted":
            attempt = replace(attempt, outcome=outcome, reason=reason)
        attempts.append(attempt)
    findings = [finding for finding in result.findings if finding.id not in _ABOUT_THE_PLAN]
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
        findings=tuple(findings),
    )
