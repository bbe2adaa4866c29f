"""Controls for any of the questions, with progress and a Cancel that works."""

import html
import inspect
import itertools
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ipywidgets as widgets

import workbench
from workbench.arguments import Names, as_list, as_pairs
from workbench.eps import describe_provider
from workbench.errors import UnknownArgumentError, WorkbenchError, choices
from workbench.files import PathLike, absolute
from workbench.measure.settings import SETTINGS
from workbench.models.locate import DEFAULT_MODEL, sample_names
from workbench.notebook.audience import is_headless
from workbench.notebook.job import BackgroundCall
from workbench.results.base import Result
from workbench.runtime.machine import survey_machine

# What each function calls its providers; the last two have none.
_QUESTIONS = {
    **dict.fromkeys(("select", "tune", "footprint"), "providers"),
    **dict.fromkeys(("compile", "copies", "profile", "prepare"), "provider"),
    **dict.fromkeys(("inspect", "compare"), ""),
}
_TYPED = {"dims": "Sizes", "shapes": "Shapes", "options": "Options"}  # Other settings pass through.
_OF_THE_FIRST_MODEL = ("inputs", "feed", "steps", "ranges", "calibration", "pre", "post", "fps")
_WIDE = {"layout": {"width": "40rem"}}


class Panel:
    """Shows itself in a notebook. `result` is the latest answer, and `fields` are its controls."""

    def __init__(self, question: str, arguments: dict[str, Any], result: Result | None) -> None:
        self.question, self.result, self._arguments = question, result, arguments
        self._is_static = is_headless()
        if not self._is_static:
            self._build()

    def _build(self) -> None:
        self.fields, self.providers = dict(self._text_fields()), dict(self._ticks())
        self.run_button = widgets.Button(description="Run", button_style="primary")
        self.cancel_button = widgets.Button(description="Cancel", disabled=True)
        self.run_button.on_click(lambda _: self.start())
        self.cancel_button.on_click(lambda _: self._job.cancel())
        self.bar = widgets.FloatProgress(max=1, layout={"visibility": "hidden"})
        self.view = widgets.Dropdown(description="Plot", layout={"display": "none"})
        self.view.observe(lambda _: self._draw(), "value")
        self.status, self.summary, self.figure = widgets.HTML(), widgets.HTML(), widgets.Output()
        ticks = widgets.HBox([*self.providers.values()], layout={"flex_flow": "row wrap"})
        actions = widgets.HBox([self.run_button, self.cancel_button, self.bar])
        results = [self.status, self.view, self.figure, self.summary]
        self.widget = widgets.VBox([*self.fields.values(), ticks, actions, *results])

    def _text_fields(self) -> Iterator[tuple[str, Any]]:
        given = self._arguments
        if self.question == "compare":
            titles = {"before": "Before", "after": "After", "max_regression": "Gate"}
            for key, title in titles.items():
                yield key, widgets.Text(str(given.get(key) or ""), description=title, **_WIDE)
            return
        style = {"options": sample_names(), "description": "Model", **_WIDE}
        yield "model", widgets.Combobox(value=given["model"], **style)
        for key, title in _TYPED.items() if _QUESTIONS[self.question] else ():
            form = SETTINGS[key].form
            text = _as_text(as_pairs(given.get(key), form))
            yield key, widgets.Text(text, description=title, placeholder=form, **_WIDE)

    def _ticks(self) -> list[tuple[str, Any]]:
        if not _QUESTIONS[self.question]:
            return []
        machine = survey_machine(self._arguments.get("python"), self._arguments.get("plugins"))
        given = as_list(self._arguments.get("providers"))
        named = [name if ":" in name else machine.find(name).name for name in given]
        names = [*(each.name for each in machine.offered_by(machine.main) if not each.skip), *named]
        style = {"layout": {"width": "7.5rem"}, "tooltip": "With none ticked, it chooses."}
        return [
            (n, widgets.Checkbox(n in named, description=n, indent=False, **style)) for n in names
        ]

    def _current_arguments(self) -> dict[str, Any]:
        typed = {key: field.value.strip() or None for key, field in self.fields.items()}
        arguments = self._arguments | typed
        arguments.pop("providers")
        if self.question == "compare":
            return {key: arguments[key] or "" for key in self.fields}
        if arguments["model"] != self._arguments["model"]:
            arguments = {k: v for k, v in arguments.items() if k not in _OF_THE_FIRST_MODEL}
        if name := _QUESTIONS[self.question]:
            arguments[name] = ticked = [key for key, box in self.providers.items() if box.value]
            options = as_pairs(arguments["options"], SETTINGS["options"].form).items()
            owners = {key: describe_provider(key.partition(".")[0]).name for key, _ in options}
            arguments["options"] = {
                k: v for k, v in options if not ticked or owners[k] in ticked or "." not in k
            }
        if self.question == "tune":  # Each run keeps its recipe.
            arguments["out"] = str(
                _unused(absolute(arguments.get("out") or _keywords("tune")["out"]))
            )
        return {**arguments, "model": arguments["model"] or DEFAULT_MODEL}

    def start(self) -> None:
        """Returns at once, so that the kernel stays free to hear Cancel."""
        try:
            self._job = BackgroundCall(self.question, self._current_arguments())
        except WorkbenchError as error:
            self._refuse(error)
            return
        self._set_running(True, "Starting…")
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def _work(self) -> None:
        try:
            result = self._job.run(self._progress)
            if result is not None:
                self.result, self.summary.value = result, result._repr_html_()
                self.view.options, self.view.layout.display = result.views, None
                self.view.value = self.view.value or result.views[0]
                self._draw()
            self._set_running(False, "Cancelled." if result is None else "")
        except WorkbenchError as error:
            self._refuse(error)
        finally:
            self._set_running(False, self.status.value)

    def _progress(self, share: float, text: str) -> None:
        self.bar.value, self.status.value = share, f"{html.escape(text)}…"

    def _refuse(self, error: WorkbenchError) -> None:
        self.status.value = f"<b>{html.escape(error.cause)}</b><br>{html.escape(error.remedy)}"

    def _set_running(self, running: bool, status: str) -> None:
        self.run_button.disabled, self.cancel_button.disabled = running, not running
        self.bar.value, self.bar.layout.visibility = 0, "visible" if running else "hidden"
        self.status.value = status

    def _draw(self) -> None:
        if self.result is not None and self.view.value:
            # Not `display`, which from a thread would land under whichever cell ran last.
            bundle = self.result.plot(self.view.value)._repr_mimebundle_()
            self.figure.outputs = ({"output_type": "display_data", "data": bundle, "metadata": {}},)

    def _repr_mimebundle_(self, **arguments: Any) -> Any:
        if not self._is_static:
            return self.widget._repr_mimebundle_(**arguments)
        if self.result is None:
            return {"text/plain": f"In JupyterLab, this is a panel that runs `{self.question}`."}
        return self.result.plot()._repr_mimebundle_(**arguments)


def _as_text(pairs: Mapping[str, Any], prefix: str = "") -> str:
    texts = []
    for key, value in pairs.items():
        text = "x".join(map(str, value)) if isinstance(value, list | tuple) else value
        is_nested = isinstance(value, dict)  # Options may be, by provider.
        texts.append(_as_text(value, f"{key}.") if is_nested else f"{prefix}{key}={text}")
    return ", ".join(filter(None, texts))


def _unused(folder: Path) -> Path:
    """That folder, or else the first of FOLDER-2, FOLDER-3, … that holds nothing."""
    numbered = (folder.with_name(f"{folder.name}-{n}") for n in itertools.count(2))
    return next(each for each in itertools.chain([folder], numbered) if not any(each.glob("*")))


def _keywords(question: str) -> dict[str, Any]:
    """What that function takes, each with its default."""
    own = inspect.signature(getattr(workbench, question)).parameters.values()
    keywords = {each.name: each.default for each in own if each.kind != each.VAR_KEYWORD}
    if len(keywords) < len(own):
        keywords |= dict.fromkeys(SETTINGS)
    if question == "prepare":
        from workbench.commands.prepare.plan import Plan

        keywords |= dict.fromkeys(inspect.signature(Plan).parameters)
    return keywords


def panel(
    question: str = "select",
    model: PathLike = DEFAULT_MODEL,
    providers: Names = None,
    *,
    result: Result | None = None,
    **arguments: Any,
) -> Panel:
    """Controls for `select`, `compile`, `copies`, `profile`, `prepare`, `tune` and the like.

    Nothing runs until Run is pressed. `arguments` go to that function. Where nobody can press it,
    as under papermill, the panel shows the plot of `result`.
    """
    if question not in _QUESTIONS:
        raise WorkbenchError(f"There is no panel '{question}'.", choices(question, _QUESTIONS))
    known = _keywords(question)
    for name in arguments.keys() - known.keys():
        raise UnknownArgumentError(f"`{question}` has no argument '{name}'.", choices(name, known))
    providers = providers or arguments.pop("provider", None)
    return Panel(question, {**arguments, "model": os.fspath(model), "providers": providers}, result)
