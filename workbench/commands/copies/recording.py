"""Run a pipeline under each strategy, on two inputs, for its outputs and its ledger."""

from dataclasses import dataclass
from typing import Any

from workbench.commands.copies.cases import Case
from workbench.commands.copies.inside import Memcpy, memcpy_nodes
from workbench.commands.copies.obstacles import (
    binding_obstacle,
    capture_obstacle,
    provider_obstacle,
)
from workbench.errors import DescriptionError, ProviderError
from workbench.measure import failures
from workbench.measure.agreement import TOLERANCES, Outputs, Reference, relative_error
from workbench.measure.experiment import Experiment
from workbench.measure.process import Child
from workbench.results.records import Agreement
from workbench.worker import arrays

STRATEGIES = ("run", "bound", "resident", "pinned", "stream", "captured")


@dataclass(frozen=True)
class Recording:
    outputs: list[Outputs]  # the user's inputs first
    ledger: dict[str, Any]


class Recorder:
    """A strategy that kills its child does not apply; the rest go on in a new one."""

    def __init__(self, experiment: Experiment, child: Child, case: Case) -> None:
        self.experiment, self.child, self.case = experiment, child, case
        self.not_applicable: dict[str, str] = {}
        self.uncaptured: dict[str, str] = {}  # model -> what blocks it
        self.recordings: dict[str, Recording] = {}
        self.inside: dict[str, list[Memcpy]] = {}
        self.survey: dict[str, Any] = {}
        self.places_known = True
        self.random: frozenset[str] = frozenset()

    def record(self, strategies: tuple[str, ...] = STRATEGIES) -> None:
        self.places_known = self.case.pipeline.plan(self.child)
        self._record_plain()
        for name in (name for name in strategies[1:] if name not in self.not_applicable):
            try:
                self._record_bound(name)
            except (ProviderError, DescriptionError) as error:
                self.not_applicable[name] = failures.reason(error)
                if not self.child.worker.is_alive:
                    timeout = self.child.worker.timeout
                    self.child = self.experiment.launch(self.child.target)
                    self.child.worker.timeout = timeout
                    self.record(strategies)
                    return

    def _record_plain(self) -> None:
        has_memory = self.child.target.provider.memory is not None
        self.recordings = {"run": self._passes("run", watch=has_memory)}
        several = len(self.case.pipeline.graphs) > 1
        self.inside = {
            name: memcpy_nodes(watched, f"{name}." * several)
            for name, watched in self.recordings["run"].ledger["memcpy"].items()
        }
        self.survey = self.child.call("pipeline.survey")

    def _record_bound(self, name: str) -> None:
        provider, graphs = self.child.target.provider, self.case.pipeline.graphs
        obstacle = provider_obstacle(name, provider) or binding_obstacle(graphs)
        options, models = {"user_compute_stream": "{}"}, list(self.survey)
        if name == "captured" and not obstacle:
            assert provider.capture_option is not None
            on = "1" if "." in provider.capture_option else provider.switch_words[1]
            options = {provider.capture_option: on}
            obstacle = self._capture_obstacle()
            models = [model for model in models if model not in self.uncaptured]
        if obstacle:
            self.not_applicable[name] = obstacle
            return
        given = {"strategy": name, "options": options, "models": models}
        self.child.call("pipeline.prepare", self.child.build_timeout * len(graphs), **given)
        self.recordings[name] = self._passes(name)

    def _capture_obstacle(self) -> str | None:
        """Any other model may run uncaptured, but not the one that is called most."""
        graphs, calls = self.case.pipeline.graphs, self.recordings["run"].ledger["calls"]
        for name, survey in self.survey.items():
            if why := capture_obstacle(graphs[name], survey, self.inside.get(name, [])):
                self.uncaptured[name] = why
        why = self.uncaptured.get(busiest := max(calls, key=calls.get))
        return why and f"capture{f' of {busiest}' * (len(graphs) > 1)} is blocked by {why}"

    def _passes(self, strategy: str, watch: bool = False) -> Recording:
        """Two different inputs, so that a stale buffer shows. The user's is last, and is timed."""
        other, _ = self._pass(strategy, 1, False)
        own, ledger = self._pass(strategy, 0, watch)
        return Recording([own, other], ledger)

    def _pass(self, strategy: str, which: int, watch: bool) -> tuple[Outputs, dict[str, Any]]:
        file, inputs = self.child.worker.folder / "results.npz", self.case.inputs[which]
        given = {"strategy": strategy, "inputs": inputs, "outputs": file, "watch": watch}
        ledger = self.child.call("pipeline.record", self.child.build_timeout, **given)
        return arrays.load(file), ledger

    def agreements(self) -> dict[str, Agreement]:
        """Each strategy against plain `run`."""
        plain = self.recordings["run"].outputs
        tolerance = self.experiment.tolerance(self.child.target)

        def judged() -> dict[str, Agreement]:
            reference = Reference(plain, self.random)
            return {n: reference.judge(r.outputs, tolerance) for n, r in self.recordings.items()}

        if any(each.verdict == "differ" for each in judged().values()):
            # Only a result that plain `run` itself repeats can convict a strategy.
            again, noise = self._pass("run", 0, False)[0], TOLERANCES["fp32"] / 10
            changed = (n for n in plain[0] if relative_error(plain[0][n], again.get(n)) > noise)
            self.random = frozenset(changed)
        return judged()
