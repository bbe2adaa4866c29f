"""ONNX Runtime's own three ways to choose a provider, beside what was measured."""

import contextlib
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from workbench.commands.select.result import Choice, Selection
from workbench.eps import describe_provider
from workbench.measure.candidates import Target, resolve
from workbench.measure.emulation import is_emulated
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.results.records import Device, Finding
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.machine import Machine
from workbench.worker import api
from workbench.worker.protocol import DeviceInfo

POLICIES = (
    "DEFAULT", "PREFER_CPU", "PREFER_GPU", "PREFER_NPU",
    "MAX_PERFORMANCE", "MAX_EFFICIENCY", "MIN_OVERALL_POWER",
)  # fmt: skip
T = TypeVar("T")
_Devices = list[tuple[str, DeviceInfo]]  # each with its provider
_Way = Literal["list", "device", "policy", "delegate"]


class _Asker:
    """A child with every plugin registered, replaced whenever a question kills it."""

    def __init__(self, machine: Machine, timeout: float, targets: list[Target]) -> None:
        self.machine, self.timeout = machine, timeout
        self.targets, self.sample = targets, open_model(DEFAULT_MODEL).path
        self.options: dict[str, dict[str, str]] = {}  # by provider: what its device needs
        self.child = self._start()

    def _start(self) -> Worker:
        child = Worker(self.machine.main.interpreter.python, self.timeout)
        for target in self.targets:
            with contextlib.suppress(WorkerError):
                child.call(api.runtime.load_runtime, target.runtime_plan)
                loaded = child.call(api.sessions.LoadedProvider, target.session_plan({}))
                self.options[target.provider.ort_name] = loaded.describe()[2]
        return child

    def ask(self, question: Callable[[Worker], T]) -> T:
        try:
            return question(self.child)
        except WorkerError as error:
            if error.is_fatal:
                self.child.close()
                self.child = self._start()
            raise


def with_choices(selection: Selection, machine: Machine, timeout: float) -> Selection:
    fastest = [each.provider for each in selection.contenders]
    targets = [each for each in resolve(None, None, machine) if each.runtime is machine.main]
    choices = _ask_all(_Asker(machine, timeout, targets), fastest)
    findings = []
    # A policy passes no options, so a plugin that needs some fails every session that picks it.
    needy = [each for each in targets if each.provider.plugin_libraries(options={})]
    if needy and (broken := [c for c in choices if c.way == "policy" and c.picks is None]):
        rest = [each for each in targets if each not in needy]
        again = {c.asked: c for c in _ask_all(_Asker(machine, timeout, rest), fastest, "policy")}
        without = f"without {needy[0].label}'s plugin"
        choices = [
            replace(again.get(c.asked, c), note=without) if c in broken else c for c in choices
        ]
        message = (
            f"With {needy[0].label}'s plugin registered, {len(broken)} of the policies fail here: "
            f"{broken[0].note}."
        )
        remedy = "Register only the plugins whose hardware the machine has."
        findings.append(Finding("policy-fails", "info", message, remedy))
    findings += _findings(choices, fastest)
    return replace(selection, choices=tuple(choices)).with_findings(findings)


def _ask_all(asker: _Asker, fastest: list[str], only: _Way | None = None) -> list[Choice]:
    try:
        devices: _Devices = []
        with contextlib.suppress(WorkerError):
            devices = asker.ask(lambda child: child.call(api.choices.list_devices))
        questions = _questions(asker.machine, devices, asker.options, fastest)
        return [_choice(asker, devices, fastest, *q) for q in questions if only in (None, q[0])]
    finally:
        asker.child.close()


def _questions(
    machine: Machine,
    devices: _Devices,
    options: dict[str, dict[str, str]],
    fastest: list[str],
) -> list[tuple[_Way, str, Any]]:
    listed = [name for name in machine.main.listed if not describe_provider(name).skip]
    order = ", ".join(describe_provider(name).name for name in listed)
    questions: list[tuple[_Way, str, Any]] = [("list", order, listed)]
    for index, (ort_name, device) in enumerate(devices):
        asked = (
            f"{index}: {describe_provider(ort_name).name} on {device['kind']} ({device['name']})"
        )
        questions.append(("device", asked, [index, options.get(ort_name, {})]))
    questions += [("policy", name, name) for name in POLICIES if devices]
    names = {describe_provider(ort_name).name: ort_name for ort_name, _ in devices}
    if best := next((name for name in fastest if name in names), "cpu" if devices else None):
        questions.append(("delegate", f"a function that returns {best}'s device", names[best]))
    return questions


def _choice(
    asker: _Asker,
    devices: _Devices,
    fastest: list[str],
    way: _Way,
    asked: str,
    value: Any,
) -> Choice:
    try:
        first, nodes = asker.ask(
            lambda child: child.call(api.choices.choose, asker.sample, way, value)
        )
    except WorkerError as error:
        return Choice(way=way, asked=asked, picks=None, note=error.reason[:160])
    ort_name = max(nodes, key=nodes.__getitem__) if nodes else first
    provider = describe_provider(ort_name)
    own = (Device(**device) for name, device in devices if name == ort_name)
    emulated = is_emulated(Target("", provider, asker.machine.main), next(own, None))
    wanted = describe_provider(value[0] if way == "list" else first).name
    return Choice(
        way=way,
        asked=asked,
        picks=provider.name,
        evidence="emulated" if emulated else "measured",
        is_fastest=provider.name in fastest if fastest else None,
        note=f"{wanted} was first in the list, but ran no nodes" if wanted != provider.name else "",
    )


def _findings(choices: list[Choice], fastest: list[str]) -> list[Finding]:
    missing = [each for each in choices if each.way == "policy" and each.is_fastest is False]
    if not missing:
        return []
    picks = " or ".join(dict.fromkeys(each.picks or "" for each in missing))
    message = (
        f"{', '.join(each.asked for each in missing)} would pick {picks} here, but {fastest[0]} "
        "was measured as fastest. A policy chooses by type of device, and does not measure speed."
    )
    remedy = "Name the provider or its device yourself, or use a delegate."
    return [Finding("policy-differs", "info", message, remedy)]
