"""What each panel asks for: a function's arguments, with the help of its command's flags."""

import inspect
import re
from dataclasses import dataclass
from typing import Any, get_args

import workbench
from workbench.cli.commands import app
from workbench.results.wording import for_place

# The arguments that are shown at once. All others are folded away.
QUESTIONS = {
    "select": "model providers dims inputs budget",
    "compile": "model provider dims budget out",
    "copies": "model provider dims feed steps budget",
    "profile": "model provider dims inputs runs out",
    "prepare": "model dims inputs repair fold fuse fix_shapes fp16 int8 out",
    "tune": "model providers dims inputs objective max_changed budget out",
    "footprint": "path model providers gpus system",
    "diverge": "model other provider dims inputs",
    "inspect": "model",
    "compare": "before after max_regression same_outputs",
}
_WITHOUT_FLAG = {
    "allow_unavailable": "If the provider cannot run here, report that and go on.",
    "is_repeat": "Nothing changed between the two runs: measure how much this machine drifts.",
}


@dataclass(frozen=True)
class Argument:
    name: str
    default: Any
    form: str  # How a value is written, such as NAME=SIZE.
    about: str
    is_switch: bool
    is_list: bool
    is_common: bool

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def choices(self) -> list[str]:
        if self.name == "objective":
            from workbench.commands.tune.result import OBJECTIVES

            return list(OBJECTIVES)
        return self.form.split("|") if re.fullmatch(r"[a-z]+(\|[a-z]+)+", self.form) else []


def defaults_of(question: str) -> dict[str, Any]:
    """What that function takes, each with its default."""
    from workbench.measure.settings import SETTINGS

    own = inspect.signature(getattr(workbench, question)).parameters.values()
    named = {each.name: each.default for each in own if each.kind != each.VAR_KEYWORD}
    settings = dict.fromkeys(SETTINGS if len(named) < len(own) else ())
    if question == "prepare":
        from workbench.commands.prepare.plan import Plan

        named |= {key: each.default for key, each in inspect.signature(Plan).parameters.items()}
    return named | settings


def arguments_of(question: str) -> dict[str, Argument]:
    """The common ones first."""
    [command] = [each.callback for each in app.registered_commands if each.name == question]
    flags = vars(command)["__signature__"].parameters
    common, defaults = QUESTIONS[question].split(), defaults_of(question)
    arguments = {}
    for name in dict.fromkeys([*common, *defaults]):
        if name in flags:
            kind, flag = get_args(flags[name].annotation)
            form, about = flag.metavar or "", (flag.help or "").replace("Repeatable.", "").strip()
        else:
            kind, form, about = type(defaults[name]), "", _WITHOUT_FLAG.get(name, "")
        # A panel has no exit status: a gate that fails is stated in the result.
        about = about.replace(" Exit 4 if that cannot be decided.", "")
        about = for_place(re.sub(r"\b([Ee])xit (with )?(status )?1\b", _fail, about), "panel")
        is_list = kind == list[str] | None
        arguments[name] = Argument(
            name, defaults[name], form, about, kind is bool, is_list, name in common
        )
    return arguments


def _fail(match: re.Match[str]) -> str:
    return "Fail" if match[1] == "E" else "fail"
