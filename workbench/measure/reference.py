"""The outputs that count as right, for each set of inputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.errors import ProviderError, WorkbenchError
from workbench.measure import input_sets
from workbench.measure.agreement import Allowance, Roles, judge
from workbench.measure.input_sets import InputSet, StoredOutputs
from workbench.measure.metric import Metric
from workbench.measure.runner import AnyRunner
from workbench.progress import steps_bar
from workbench.results.records import Agreement
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

_MOST_TIMED, _USUAL_TIMED, _LEAST_TIMED = 64, 16, 3
_LONGEST_PASS_MS = 3000
_PASSES_IN_A_BUDGET = 60


@dataclass(frozen=True)
class Reference:
    sets: Sequence[InputSet]
    outputs: Sequence[Outputs]
    random: frozenset[str] = frozenset()  # outputs that change from run to run
    timed: Sequence[InputSet] = ()  # the mix; with none, the first set is timed
    metric: Metric | None = None
    roles: Roles | None = None

    @classmethod
    def of(
        cls, files: Sequence[Path], outputs: Sequence[Outputs], random: frozenset[str] = frozenset()
    ) -> "Reference":
        return cls(
            [InputSet(f"input {n}", file) for n, file in enumerate(files, 1)], outputs, random
        )

    def judge(self, candidate: Iterable[Outputs], allowance: Allowance) -> Agreement:
        names = (each.name for each in self.sets)
        pairs = zip(names, self.outputs, candidate, strict=True)
        probes = {each.name for each in self.sets if each.is_probe}
        return judge(pairs, allowance, self.random, self.roles, probes)

    @property
    def judged_sets(self) -> list[InputSet]:
        """Those on which a model can be found wrong."""
        return [each for each in self.sets if not each.is_probe]

    def only(self, wanted: Callable[[InputSet], bool]) -> "Reference":
        assert isinstance(self.outputs, StoredOutputs)
        kept = [pair for pair in zip(self.sets, self.outputs.files, strict=True) if wanted(pair[0])]
        sets, outputs = [each for each, _ in kept], StoredOutputs([file for _, file in kept])
        return replace(
            self, sets=sets, outputs=outputs, timed=[*filter(wanted, self.timed)] or sets[:1]
        )


def outputs_file(each: InputSet, whose: str = "reference") -> Path:
    return each.file.with_suffix(f".{whose}.npz")


def record_outputs(
    runner: AnyRunner,
    sets: Sequence[InputSet],
    explain: Callable[[InputSet, ProviderError], WorkbenchError],
) -> tuple[list[InputSet], float]:
    """Run those that fit on disk, covering the sizes. Returns them, and the mean time."""
    done, spent_ms, stored = set[int](), 0.0, 0
    with steps_bar("Running the reference", len(sets)) as bar:
        for place in input_sets.by_coverage(sets):
            if stored > input_sets.MOST_BYTES and len(done) > 2:
                break
            try:
                outputs, ms = runner.infer(sets[place].file)
            except ProviderError as error:
                if not runner.process.worker.is_alive:
                    raise
                raise explain(sets[place], error) from None
            arrays.save(file := outputs_file(sets[place]), outputs)
            done.add(place)
            spent_ms, stored = spent_ms + ms, stored + file.stat().st_size
            bar.update()
    return [sets[place] for place in sorted(done)], spent_ms / len(done)


def timed_mix(
    sets: Sequence[InputSet],
    run_ms: float,
    budget: float,
    shares: Mapping[str, float] | None = None,
) -> list[InputSet]:
    """All of them where a pass is short, and otherwise a sample with the same sizes."""
    affordable = budget * 1000 / _PASSES_IN_A_BUDGET / max(run_ms, 1e-3)
    count = min(max(affordable, _USUAL_TIMED), _MOST_TIMED, _LONGEST_PASS_MS / max(run_ms, 1e-3))
    typical, count = [each for each in sets if each.is_typical], max(int(count), _LEAST_TIMED)
    if shares and len({round(share, 9) for share in shares.values()}) > 1:
        return input_sets.by_share(typical, shares, count)
    return input_sets.stratified(typical, count)
