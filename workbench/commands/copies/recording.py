"""Run a pipeline under each strategy that applies, for its outputs and its transfer log."""

import functools

from workbench.commands.copies.accounting import Memcpy, memcpy_nodes
from workbench.commands.copies.cases import Case, Setup, profiles_for
from workbench.eps import Provider
from workbench.errors import DescriptionError, ProviderError
from workbench.measure.agreement import random_outputs
from workbench.measure.candidates import Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.reference import Reference
from workbench.measure.runner import PipelineRunner, SessionRunner
from workbench.measure.shape_profiles import (
    may_be_their_fault,
    profile_keys,
    refused_finding,
    with_shapes,
)
from workbench.measure.verify import VerifiedSession, verify
from workbench.models.graph import Graph
from workbench.results.records import Agreement, Finding
from workbench.worker.protocol import ModelSurvey, Outputs, PassLog

STRATEGIES = ("run", "bound", "resident", "pinned", "stream", "captured")

_NEED = Need(lambda provider: provider.memory is not None, "Host-device copies")
_CONTROL_FLOW = ("If", "Loop", "Scan")
_MOST_NAMES = 4  # More would make a reason hard to read.


class Recorder:
    """Runs one case under each strategy, and keeps what was seen.

    A strategy that kills its process does not apply; the rest go on in a new one.
    """

    def __init__(self, experiment: Experiment, opened: SessionRunner, case: Case) -> None:
        self.experiment = experiment
        self.case = case
        self.process = opened.process
        self.opened: SessionRunner | None = opened  # None once its process has died
        # By strategy:
        self.not_applicable: dict[str, str] = {}
        self.runners: dict[str, PipelineRunner] = {}
        self.logs: dict[str, PassLog] = {}
        self.outputs: dict[str, Outputs] = {}  # for the user's inputs
        self.agreements: dict[str, Agreement] = {}  # with plain `run`
        # By model:
        self.uncaptured: dict[str, str] = {}  # what blocks its capture
        self._memcpys: dict[str, list[Memcpy]] = {}

        self.random: frozenset[str] = frozenset()  # the results that change from pass to pass
        # Two different inputs, so that a stale buffer shows. The user's is last, and is timed.
        self._inputs = case.inputs[::-1]
        self._allowance = experiment.allowance(opened.target)

    @property
    def memcpys(self) -> list[Memcpy]:
        """The Memcpy nodes of all models."""
        of_all_models = []
        for memcpys in self._memcpys.values():
            of_all_models += memcpys
        return of_all_models

    def record(self, strategies: tuple[str, ...] = STRATEGIES) -> None:
        """Run plain `run`, which is the first of `strategies`, and check the others against it."""
        self.pipeline = self.case.pipeline.open(self.process, self.opened)
        self.places_known = self.pipeline.places_known()
        self._record_plain()
        for name in strategies[1:]:
            if name in self.not_applicable:
                continue
            try:
                self._record_bound(name)
            except (ProviderError, DescriptionError) as error:
                self.not_applicable[name] = error.reason
                if not self.process.worker.is_alive:
                    self._restart()
                    self.record(strategies)
                    return

    def _restart(self) -> None:
        timeout = self.process.worker.timeout
        self.process = self.experiment.launch(self.process.target)
        self.process.worker.timeout = timeout
        self.opened = None

    @property
    def _reference(self) -> Reference:
        return Reference.of(self._inputs, self._plain, self.random)

    def _record_plain(self) -> None:
        runner = PipelineRunner(self.process, self.pipeline).activate()
        self._plain = [runner.infer(file)[0] for file in self._inputs]
        self.runners = {"run": runner}
        self.logs = {"run": runner.remote.transfer_log()}
        self.outputs["run"] = self._plain[-1]
        self.agreements["run"] = self._reference.judge(self._plain, self._allowance)
        if self.process.target.provider.memory:
            self._find_memcpys(runner)
        with self.process.building():  # An old ONNX Runtime needs more sessions for this.
            self.survey = self.pipeline.survey()

    def _find_memcpys(self, runner: PipelineRunner) -> None:
        with self.process.building():
            by_model = runner.remote.memcpy_nodes(self._inputs[-1])
        self._memcpys = {}
        for model, watched in by_model.items():
            prefix = f"{model}." if len(self.case.pipeline.graphs) > 1 else ""
            self._memcpys[model] = memcpy_nodes(watched, prefix)

    def _record_bound(self, name: str) -> None:
        obstacle = self._obstacle(name)
        if obstacle:
            self.not_applicable[name] = obstacle
            return
        runner = self._bound_runner(name)
        outputs: list[Outputs] = []
        verified = verify(
            runner, self._reference, self._allowance, lambda _, made: outputs.append(made)
        )
        agreement = verified.agreement
        if agreement.verdict == "differ":
            # Only a result that plain `run` itself repeats can convict a strategy.
            again = self.runners["run"].infer(self._inputs[-1])[0]
            self.random = random_outputs(self._plain[-1], again)
            agreement = self._reference.judge(outputs, self._allowance)
        self.logs[name] = runner.remote.transfer_log()
        self.runners[name] = runner
        self.outputs[name] = outputs[-1]
        self.agreements[name] = agreement

    def _bound_runner(self, name: str) -> PipelineRunner:
        provider = self.process.target.provider
        if name == "captured":
            options = provider.capture_switch
            models = [model for model in self.survey if model not in self.uncaptured]
        else:
            options = dict(provider.stream_options)
            models = list(self.survey)
        return PipelineRunner(self.process, self.pipeline, name, options, models)

    def _obstacle(self, name: str) -> str | None:
        """Why a strategy cannot apply, as far as that is known before trying it."""
        obstacle = provider_obstacle(name, self.process.target.provider)
        if not obstacle:
            obstacle = _binding_obstacle(self.case.pipeline.graphs)
        if not obstacle and name == "captured":
            obstacle = self._check_capture()
        return obstacle

    def _check_capture(self) -> str | None:
        """Note the models that cannot be captured. Only the busiest one blocks the strategy."""
        graphs = self.case.pipeline.graphs
        for model, survey in self.survey.items():
            obstacle = _capture_obstacle(graphs[model], survey, self._memcpys.get(model, []))
            if obstacle:
                self.uncaptured[model] = obstacle
        calls = self.logs["run"]["calls"]
        busiest = max(calls, key=lambda model: calls[model])
        if busiest not in self.uncaptured:
            return None
        if len(graphs) > 1:
            return f"capture of {busiest} is blocked by {self.uncaptured[busiest]}"
        return f"capture is blocked by {self.uncaptured[busiest]}"


def record_strategies(
    setup: Setup, allow_unavailable: bool, tries_profiles: bool = True
) -> tuple[VerifiedSession, Recorder, list[Finding]]:
    """Choose a provider, and record all strategies on it. The findings are about that choice."""
    experiment = setup.experiment
    # Finding them runs the pipeline on the CPU, so it is done once, and only if they are needed.
    profiles = functools.cache(lambda: profiles_for(setup))

    def with_profiles(target: Target) -> Target:
        if tries_profiles and profile_keys(target) and not target.fixes_shapes:
            return with_shapes(target, profiles())
        return target

    # Capture is one of the strategies, so the others run without it.
    targets = [target.without_capture() for target in experiment.targets]
    verified, findings = choose(experiment, _NEED, allow_unavailable, with_profiles, among=targets)
    verified.process.worker.timeout += setup.case.pipeline.extra_seconds(verified.first_run_ms)
    recorder = Recorder(experiment, verified.runner, setup.case)
    try:
        recorder.record()
    except ProviderError as error:  # Another of the pipeline's models may refuse the profiles.
        has_profiles = verified.target not in (*targets, experiment.cpu)
        if not has_profiles or not may_be_their_fault(error):
            raise
        verified.process.close()
        verified, recorder, findings = record_strategies(
            setup, allow_unavailable, tries_profiles=False
        )
        findings.append(refused_finding(verified.target.label, error))
    return verified, recorder, findings


def provider_obstacle(strategy: str, provider: Provider) -> str | None:
    """Return why a strategy with IO binding cannot apply on this provider, or None if it can."""
    if strategy != "bound" and provider.memory is None:
        return f"{provider.name} has no device memory of its own"
    if strategy == "stream" and not provider.stream_options:
        return f"{provider.name} cannot be given a stream"
    if strategy == "captured" and provider.capture_option is None:
        return f"{provider.name} cannot capture a graph"
    return None


def _binding_obstacle(graphs: dict[str, Graph]) -> str | None:
    for graph in graphs.values():
        for port in (*graph.inputs, *graph.outputs):
            if port.container != "tensor":
                return f"only numeric tensors can be bound, and '{port.name}' is a {port.container}"
            if port.type_name == "string":
                return f"only numeric tensors can be bound, and '{port.name}' is a string tensor"
    return None


def _capture_obstacle(graph: Graph, survey: ModelSurvey, memcpys: list[Memcpy]) -> str | None:
    """A replay repeats fixed device work at fixed addresses, with no turn for the host."""
    obstacles = []
    branching = [node.title for node in graph.nodes if node.operator in _CONTROL_FLOW]
    if branching:
        obstacles.append(f"control flow in {_listed(branching)}")
    if memcpys:
        served = dict.fromkeys(memcpy.cpu_node or memcpy.node for memcpy in memcpys)
        obstacles.append(f"Memcpy nodes for {_listed(list(served))}")
    if survey["varying"]:
        obstacles.append(f"the changing shape of {_listed(survey['varying'])}")
    elif survey["on_host"]:
        obstacles.append(f"{_listed(survey['on_host'])} staying in host memory")
    return "; ".join(obstacles) or None


def _listed(names: list[str]) -> str:
    text = ", ".join(f"'{name}'" for name in names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        text += f" and {len(names) - _MOST_NAMES} more"
    return text
