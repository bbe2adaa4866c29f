"""The outputs that count as right, for each set of inputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.measure import input_sets
from workbench.measure.agreement import Allowance, Roles, judge
from workbench.measure.candidates import Target
from workbench.measure.input_sets import InputSet, StoredOutputs
from workbench.measure.metric import Metric
from workbench.results.records import Agreement
from workbench.worker.protocol import Outputs

# The number of sets in the timed mix. More sets follow the user's sizes better, but leave time
# for fewer passes through them.
_MOST_TIMED = 64
_USUAL_TIMED = 16
_LEAST_TIMED = 3
# The mix grows past its usual size only while the budget still holds this many passes.
_PASSES_IN_A_BUDGET = 60
# It shrinks below its usual size to keep one pass within this time.
_LONGEST_PASS_MS = 3000


@dataclass(frozen=True)
class Reference:
    """Sets of inputs, the right outputs for each, and what is needed to judge other outputs."""

    sets: Sequence[InputSet]
    outputs: Sequence[Outputs]
    random: frozenset[str] = frozenset()  # outputs that change from run to run
    timed: Sequence[InputSet] = ()  # the mix; with none, the first set is timed
    metric: Metric | None = None
    roles: Roles | None = None
    # What it was first recorded with, where that was a session.
    model: Path | None = None
    target: Target | None = None

    @classmethod
    def of(
        cls, files: Sequence[Path], outputs: Sequence[Outputs], random: frozenset[str] = frozenset()
    ) -> "Reference":
        """Make a reference from files of inputs and the outputs for them."""
        sets = [InputSet(f"input {number}", file) for number, file in enumerate(files, 1)]
        return cls(sets, outputs, random)

    def judge(self, candidate: Iterable[Outputs], allowance: Allowance) -> Agreement:
        """Judge a candidate's outputs, which come in the order of the sets."""
        names = [input_set.name for input_set in self.sets]
        pairs = zip(names, self.outputs, candidate, strict=True)
        probes = {input_set.name for input_set in self.sets if input_set.is_probe}
        return judge(pairs, allowance, self.random, self.roles, probes)

    @property
    def judged_sets(self) -> list[InputSet]:
        """The sets on which a model can be found wrong."""
        return [input_set for input_set in self.sets if not input_set.is_probe]

    def only(self, is_wanted: Callable[[InputSet], bool]) -> "Reference":
        """Return a reference with only the wanted sets."""
        assert isinstance(self.outputs, StoredOutputs)
        sets = []
        files = []
        for input_set, file in zip(self.sets, self.outputs.files, strict=True):
            if is_wanted(input_set):
                sets.append(input_set)
                files.append(file)
        timed = list(filter(is_wanted, self.timed))
        return replace(self, sets=sets, outputs=StoredOutputs(files), timed=timed or sets[:1])

    def was_recorded_with(self, model: Path, target: Target) -> bool:
        """Whether it comes from that model, with the target's runtime and session options."""
        if self.target is None or model != self.model:
            return False
        is_same_runtime = target.runtime == self.target.runtime
        return is_same_runtime and target.session_options == self.target.session_options


def outputs_file(input_set: InputSet, whose: str = "reference") -> Path:
    """Return the file for someone's outputs on that set. It lies beside the inputs."""
    return input_set.file.with_suffix(f".{whose}.npz")


def timed_mix(
    sets: Sequence[InputSet],
    run_ms: float,
    budget: float,
    shares: Mapping[str, float] | None = None,
) -> list[InputSet]:
    """Choose the sets to time: all where a pass is short, or else a sample with the same sizes.

    `shares` gives, by name, each set's share of the real calls.
    """
    run_ms = max(run_ms, 1e-3)
    affordable = budget * 1000 / _PASSES_IN_A_BUDGET / run_ms
    most = min(max(affordable, _USUAL_TIMED), _MOST_TIMED, _LONGEST_PASS_MS / run_ms)
    count = max(int(most), _LEAST_TIMED)
    typical = [input_set for input_set in sets if input_set.is_typical]
    if shares and len({round(share, 9) for share in shares.values()}) > 1:
        return input_sets.by_share(typical, shares, count)
    return input_sets.stratified(typical, count)
