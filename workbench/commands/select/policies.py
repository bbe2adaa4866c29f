"""ONNX Runtime's own three ways to choose a provider, beside what was measured."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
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
# An error's first words say what failed. The rest would make the table too wide.
_MOST_NOTE_CHARACTERS = 160
_Answer = TypeVar("_Answer")
_Devices = list[tuple[str, DeviceInfo]]  # each with its provider
_Way = Literal["list", "device", "policy", "delegate"]


@dataclass(frozen=True)
class _Question:
    way: _Way
    shown: str
    value: Any  # what the child gives to ONNX Runtime


class _Asker:
    """A child with every plugin registered, replaced whenever a question kills it."""

    def __init__(self, machine: Machine, timeout: float, targets: list[Target]) -> None:
        self.machine = machine
        self.sample = open_model(DEFAULT_MODEL).path
        self.options: dict[str, dict[str, str]] = {}  # by provider: what its device needs
        self._timeout = timeout
        self._targets = targets
        self.child = self._start()

    def _start(self) -> Worker:
        child = Worker(self.machine.main.interpreter.python, self._timeout)
        for target in self._targets:
            with contextlib.suppress(WorkerError):
                child.call(api.runtime.load_runtime, target.runtime_plan)
                loaded = child.call(api.sessions.LoadedProvider, target.session_plan({}))
                self.options[target.provider.ort_name] = loaded.describe()[2]
        return child

    def ask(self, question: Callable[[Worker], _Answer]) -> _Answer:
        try:
            return question(self.child)
        except WorkerError as error:
            if error.is_fatal:
                self.child.close()
                self.child = self._start()
            raise


def with_choices(selection: Selection, machine: Machine, timeout: float) -> Selection:
    """Return the selection with what ONNX Runtime picks when it is asked in each way."""
    fastest = [candidate.provider for candidate in selection.contenders]
    targets = [target for target in resolve(None, None, machine) if target.runtime is machine.main]
    choices = _ask_all(_Asker(machine, timeout, targets), fastest)
    findings = []

    # A policy passes no options, so a plugin that needs some fails every session that picks it.
    needy = [target for target in targets if target.provider.plugin_libraries(options={})]
    broken = [choice for choice in choices if choice.way == "policy" and choice.picks is None]
    if needy and broken:
        other_targets = [target for target in targets if target not in needy]
        retries = _ask_all(_Asker(machine, timeout, other_targets), fastest, only="policy")
        retried = {choice.asked: choice for choice in retries}
        note = f"without {needy[0].label}'s plugin"
        for place, choice in enumerate(choices):
            if choice in broken:
                choices[place] = replace(retried.get(choice.asked, choice), note=note)
        findings.append(_policies_fail(needy[0].label, broken))

    findings += _policies_differ(choices, fastest)
    return replace(selection, choices=tuple(choices)).with_findings(findings)


def _ask_all(asker: _Asker, fastest: list[str], only: _Way | None = None) -> list[Choice]:
    try:
        devices: _Devices = []
        with contextlib.suppress(WorkerError):
            devices = asker.ask(lambda child: child.call(api.choices.list_devices))
        choices = []
        for question in _questions(asker, devices, fastest):
            if only in (None, question.way):
                choices.append(_choice(asker, devices, fastest, question))
        return choices
    finally:
        asker.child.close()


def _questions(asker: _Asker, devices: _Devices, fastest: list[str]) -> list[_Question]:
    listed = [name for name in asker.machine.main.listed if not describe_provider(name).skip]
    order = ", ".join(describe_provider(name).name for name in listed)
    questions = [_Question("list", order, listed)]
    if not devices:
        return questions

    ort_names = {}
    for index, (ort_name, device) in enumerate(devices):
        name = describe_provider(ort_name).name
        ort_names[name] = ort_name
        shown = f"{index}: {name} on {device['kind']} ({device['name']})"
        questions.append(_Question("device", shown, [index, asker.options.get(ort_name, {})]))
    for policy in POLICIES:
        questions.append(_Question("policy", policy, policy))
    best = next((name for name in fastest if name in ort_names), "cpu")
    shown = f"a function that returns {best}'s device"
    questions.append(_Question("delegate", shown, ort_names[best]))
    return questions


def _choice(asker: _Asker, devices: _Devices, fastest: list[str], question: _Question) -> Choice:
    way = question.way
    try:
        first_in_session, nodes = asker.ask(
            lambda child: child.call(api.choices.choose, asker.sample, way, question.value)
        )
    except WorkerError as error:
        reason = error.reason[:_MOST_NOTE_CHARACTERS]
        return Choice(way=way, asked=question.shown, picks=None, note=reason)

    ort_name = max(nodes, key=nodes.__getitem__, default=first_in_session)
    provider = describe_provider(ort_name)
    device = next((Device(**info) for name, info in devices if name == ort_name), None)
    emulated = is_emulated(Target("", provider, asker.machine.main), device)

    first_asked = question.value[0] if way == "list" else first_in_session
    wanted = describe_provider(first_asked).name
    note = ""
    if wanted != provider.name:
        note = f"{wanted} was first in the list, but ran no nodes"
    return Choice(
        way=way,
        asked=question.shown,
        picks=provider.name,
        evidence="emulated" if emulated else "measured",
        is_fastest=provider.name in fastest if fastest else None,
        note=note,
    )


def _policies_fail(plugin: str, broken: list[Choice]) -> Finding:
    message = (
        f"With {plugin}'s plugin registered, {len(broken)} of the policies fail here: "
        f"{broken[0].note}."
    )
    remedy = "Register only the plugins whose hardware the machine has."
    return Finding("policy-fails", "info", message, remedy, plugin, {"count": len(broken)})


def _policies_differ(choices: list[Choice], fastest: list[str]) -> list[Finding]:
    misses = [choice for choice in choices if choice.way == "policy" and choice.is_fastest is False]
    if not misses:
        return []
    policies = [choice.asked for choice in misses]
    picks = list(dict.fromkeys(choice.picks or "" for choice in misses))
    message = (
        f"{', '.join(policies)} would pick {' or '.join(picks)} here, but {fastest[0]} "
        "was measured as fastest. A policy chooses by type of device, and does not measure speed."
    )
    remedy = "Name the provider or its device yourself, or use a delegate."
    data = {"policies": policies, "picks": picks, "fastest": fastest[0]}
    return [Finding("policy-differs", "info", message, remedy, data=data)]
