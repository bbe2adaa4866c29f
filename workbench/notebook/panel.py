"""Controls for any of the questions, with progress and a Cancel that works."""

import html
import os
import threading
from typing import Any

import ipywidgets as widgets
import plotly.io as pio

from workbench.arguments import Names, as_list, as_pairs
from workbench.eps import describe_provider
from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike
from workbench.models.locate import DEFAULT_MODEL, sample_names
from workbench.notebook.audience import is_headless
from workbench.notebook.job import Job
from workbench.results.base import Result
from workbench.runtime.machine import survey_machine

# What each function calls its providers; the last two have none.
_QUESTIONS = {
    **dict.fromkeys(("select", "tune", "footprint"), "providers"),
    **dict.fromkeys(("compile", "copies", "profile", "prepare"), "provider"),
    **dict.fromkeys(("inspect", "compare"), ""),
}
_PAIRS = {
    "dims": ("Sizes", "batch=1, sequence=16"),
    "shapes": ("Shapes", "image=1x3x224x224"),
    "options": ("Options", "cuda.device_id=1"),
}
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
        self.view = widgets.Dropdown(description="Figure", layout={"display": "none"})
        self.view.observe(lambda _: self._draw(), "value")
        self.status, self.summary, self.figure = widgets.HTML(), widgets.HTML(), widgets.Output()
        ticks = widgets.HBox([*self.providers.values()], layout={"flex_flow": "row wrap"})
        actions = widgets.HBox([self.run_button, self.cancel_button, self.bar])
        results = [self.status, self.view, self.figure, self.summary]
        self.widget = widgets.VBox([*self.fields.values(), ticks, actions, *results])

    def _text_fields(self) -> list[tuple[str, Any]]:
        given = self._arguments
        if self.question == "compare":
            sides = {"before": "Before", "after": "After", "max_regression": "Gate"}
            return [
                (k, widgets.Text(str(given.get(k) or ""), description=text, **_WIDE))
                for k, text in sides.items()
            ]
        fields = [
            (
                "model",
                widgets.Combobox(
                    value=given["model"], options=sample_names(), description="Model", **_WIDE
                ),
            )
        ]
        for key, (title, example) in _PAIRS.items() if _QUESTIONS[self.question] else ():
            pairs = as_pairs(given.get(key), "NAME=VALUE").items()
            text = ", ".join(
                f"{k}={'x'.join(map(str, v)) if isinstance(v, list | tuple) else v}"
                for k, v in _flat(pairs)
            )
            fields.append(
                (key, widgets.Text(text, description=title, placeholder=example, **_WIDE))
            )
        return fields

    def _ticks(self) -> list[tuple[str, Any]]:
        if not _QUESTIONS[self.question]:
            return []
        machine = survey_machine(self._arguments.get("python"), self._arguments.get("plugins"))
        named = [
            n if ":" in n else machine.find(n).name
            for n in as_list(self._arguments.get("providers"))
        ]
        names = [*(each.name for each in machine.offered_by(machine.main) if not each.skip), *named]
        style = {
            "indent": False,
            "layout": {"width": "7.5rem"},
            "tooltip": "With none ticked, it chooses.",
        }
        return [
            (name, widgets.Checkbox(name in named, description=name, **style)) for name in names
        ]

    def _current_arguments(self) -> dict[str, Any]:
        arguments = {
            **self._arguments,
            **{k: each.value.strip() or None for k, each in self.fields.items()},
        }
        arguments.pop("providers")
        if self.question == "compare":
            return {key: arguments[key] or "" for key in self.fields}
        if arguments["model"] != self._arguments["model"]:
            arguments = {k: v for k, v in arguments.items() if k not in _OF_THE_FIRST_MODEL}
        if name := _QUESTIONS[self.question]:
            arguments[name] = ticked = [key for key, box in self.providers.items() if box.value]
            options = as_pairs(arguments["options"], "PROVIDER.KEY=VALUE").items()
            owners = {key: describe_provider(key.partition(".")[0]).name for key, _ in options}
            arguments["options"] = {
                k: v for k, v in options if not ticked or owners[k] in ticked or "." not in k
            }
        return {**arguments, "model": arguments["model"] or DEFAULT_MODEL}

    def start(self) -> None:
        """Returns at once, so that the kernel stays free to hear Cancel."""
        try:
            self._job = Job(self.question, self._current_arguments())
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
            bundle = pio.renderers["plotly_mimetype"].to_mimebundle(
                self.result.plot(self.view.value).to_dict()
            )
            self.figure.outputs = ({"output_type": "display_data", "data": bundle, "metadata": {}},)

    def _repr_mimebundle_(self, **arguments: Any) -> Any:
        if not self._is_static:
            return self.widget._repr_mimebundle_(**arguments)
        if self.result is None:
            return {"text/plain": f"In JupyterLab, this is a panel that runs `{self.question}`."}
        return self.result.plot()._repr_mimebundle_(**arguments)


def _flat(pairs: Any) -> list[tuple[str, Any]]:
    """Options may be nested by provider."""
    nested = [
        (f"{key}.{k}", v)
        for key, inner in pairs
        if isinstance(inner, dict)
        for k, v in inner.items()
    ]
    return [*((key, value) for key, value in pairs if not isinstance(value, dict)), *nested]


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
    as under papermill, the panel shows the figure of `result`.
    """
    if question not in _QUESTIONS:
        raise WorkbenchError(f"There is no panel '{question}'.", choices(question, _QUESTIONS))
    return Panel(question, {**arguments, "model": os.fspath(model), "providers": providers}, result)
