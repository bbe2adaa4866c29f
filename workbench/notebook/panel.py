"""Controls for any of the questions, with progress and a Cancel that works."""

import html
import threading
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from workbench.arguments import Names, as_list
from workbench.errors import UnknownArgumentError, WorkbenchError, choices
from workbench.files import PathLike
from workbench.models.locate import DEFAULT_MODEL
from workbench.notebook.answer import Answer, keep, python_line, unused
from workbench.notebook.audience import is_headless
from workbench.notebook.fields import prose
from workbench.notebook.form import Form
from workbench.notebook.job import BackgroundCall
from workbench.notebook.outputs import when_cell_is_replaced
from workbench.notebook.questions import QUESTIONS, defaults_of
from workbench.results.base import Result
from workbench.results.exported import for_display
from workbench.results.output import OtherModelError
from workbench.results.wording import for_place

_RELOADED = "This page was reloaded. To have results saved in the notebook, run this cell again."
_KEEP_EVERY_OUTPUT = ("tune", "profile")  # A recipe or a trace belongs to the run that made it.


class Panel:
    """Shows itself in a notebook. `result` is the latest answer, and `fields` are its controls."""

    def __init__(self, question: str, arguments: dict[str, Any], result: Result | None) -> None:
        self.question, self.result = question, result
        self._job: BackgroundCall | None = None
        self._thread: threading.Thread | None = None
        self._is_static = is_headless()
        if not self._is_static:
            self._build(arguments)
            when_cell_is_replaced(self._stop)

    def _build(self, arguments: dict[str, Any]) -> None:
        from workbench.notebook.mount import Mount

        self._form, self._answer = Form(self.question, arguments, self._mark), Answer()
        self.fields = {name: field.control for name, field in self._form.fields.items()}
        self.providers = self._form.ticks.boxes if self._form.ticks else {}
        self.summary, self.figure = self._answer.summary, self._answer.figure
        self.run_button = widgets.Button(description="Run", button_style="primary")
        self.cancel_button = widgets.Button(description="Cancel", disabled=True)
        self.run_button.on_click(lambda _: self.start())
        self.cancel_button.on_click(lambda _: self.cancel())
        self.bar = widgets.FloatProgress(max=1, layout={"visibility": "hidden"})
        self.view = widgets.Dropdown(description="Plot", layout={"display": "none"})
        self.view.add_class("wb-control").observe(lambda _: self._draw(), "value")
        self.status = widgets.HTML()
        style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
        self._style = widgets.HTML(f"<style>{style}</style>", layout={"display": "none"})
        actions = widgets.HBox([self.run_button, self.cancel_button, self.bar])
        self._parts = [self._style, self._form.widget, actions, self.status]
        self._parts.append(widgets.HBox([self.view]))
        self.widget = widgets.VBox(self._parts).add_class("wb-panel")
        self.widget.add_class("tex2jax_ignore").add_class("mathjax_ignore")
        note = f"To use the controls of the {self.question} panel, run this cell in JupyterLab."
        self._mount = Mount(self.widget, note, self._show_result_inside)
        self._measured, self._why_old = self._controls(), ""
        self._offer_views()

    def _controls(self) -> list[Any]:
        ticked = [name for name, box in self.providers.items() if box.value]
        return [*ticked, *(each.value for each in self.fields.values())]

    def start(self) -> None:
        """As the Run button. Returns at once, so that the kernel stays free to hear Cancel."""
        if self.run_button.disabled:
            return
        try:
            arguments = self._form.checked_values()
        except WorkbenchError as error:
            self._finish(_refusal(error), "The last run failed.")
            return
        if self.question in _KEEP_EVERY_OUTPUT and self._out(arguments):
            arguments["out"] = self._unused_out(arguments)
        self._job = BackgroundCall(self.question, arguments)
        self._set_running(True, "Starting…")
        self._mark("A new measurement was started.")
        work = (self._job, self._controls())
        self._thread = threading.Thread(target=self._work, args=work, daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        """As the Cancel button."""
        if self._job:
            self._job.cancel()

    def wait(self) -> None:
        """Until the measurement has ended."""
        if self._thread:
            self._thread.join()

    def _stop(self) -> None:
        self.cancel()
        self.wait()
        self._mount.close()

    def _out(self, arguments: dict[str, Any]) -> Any:
        return arguments.get("out", defaults_of(self.question).get("out"))

    def _unused_out(self, arguments: dict[str, Any]) -> str:
        out = Path(str(self._out(arguments)))
        is_file = self.question in ("profile", "compare") or out.suffix == ".onnx"
        return str(unused(out, is_folder=not is_file))

    def _run(self, job: BackgroundCall) -> Result | None:
        try:
            return job.run(self._progress)
        except OtherModelError:  # The user has switched models, and both outputs are kept.
            job.arguments["out"] = self._unused_out(job.arguments)
            return job.run(self._progress)

    def _work(self, job: BackgroundCall, controls: list[Any]) -> None:
        try:
            if (result := self._run(job)) is None:
                self._finish("Cancelled.", "The last run was cancelled.")
                return
            self.result, self._measured = result, controls
            files = keep(result, self.question, self._out(job.arguments))
            self._answer.describe(result, python_line(self.question, job.arguments), files)
            self._offer_views()
            self._form.refresh()
            self._finish("", "")
        except Exception as error:  # In a thread, nobody else would see it.
            self._finish(_refusal(error), "The last run failed.")

    def _progress(self, share: float, text: str) -> None:
        self.bar.value, self.status.value = share, f"{html.escape(text)}…"

    def _finish(self, status: str, why_old: str) -> None:
        self._mark(why_old)
        self._set_running(False, status)

    def _set_running(self, running: bool, status: str) -> None:
        self.bar.value, self.bar.layout.visibility = 0, "visible" if running else "hidden"
        self.status.value = status
        self.cancel_button.disabled, self.run_button.disabled = not running, running

    def _mark(self, why_old: str | None = None) -> None:
        self._why_old = self._why_old if why_old is None else why_old
        changed = "The settings have changed since it was measured."
        if self.result is not None:
            is_same = self._controls() == self._measured
            self._answer.mark(self._why_old or ("" if is_same else changed))

    def _offer_views(self) -> None:
        if self.result is not None:
            views, chosen = self.result.views, self.view.value
            with self.view.hold_trait_notifications():
                self.view.options = views
            # The "table" view repeats a table that the panel shows anyway.
            first = next((view for view in views if view != "table"), views[0])
            self.view.value = chosen if chosen in views else first
            self.view.layout.display = None if len(views) > 1 else "none"
            if self.view.value == chosen:
                self._draw()

    def _draw(self) -> None:
        if self.result is not None and self.view.value:
            is_unseen = self._job is not None and not self._mount.is_on_screen
            self._answer.draw(self.result, self.view.value, is_unseen=is_unseen)

    def _show_result_inside(self) -> None:
        """A reloaded page no longer knows which outputs an update is for: it hides them."""
        first = f".jp-OutputArea-child:has(.{self._mount.place})"
        outputs = f"{first} + *, {first} + * + *, {first} + * + * + *"
        note = widgets.HTML(f"<style>{outputs} {{ display: none; }}</style><i>{_RELOADED}</i>")
        self.widget.children = [*self._parts, note, self._answer.head, self.figure, self.summary]

    def _ipython_display_(self) -> None:
        if self._is_static:
            bundle = self._repr_mimebundle_()
            display(bundle if self.result is None else for_display(bundle), raw=True)
            return
        self.widget.children = self._parts
        self._mount.display()
        self._answer.display()
        when_cell_is_replaced(self._stop)

    def _repr_mimebundle_(self, **arguments: Any) -> Any:
        if not self._is_static:
            return self.widget._repr_mimebundle_(**arguments)
        if self.result is None:
            return {"text/plain": f"In JupyterLab, this is a panel that runs `{self.question}`."}
        return self.result.plot()._repr_mimebundle_(**arguments)


def _refusal(error: Exception) -> str:
    texts = (f"{type(error).__name__}: {error}", "Call the function in a cell to see more.")
    if isinstance(error, WorkbenchError):
        texts = (error.cause, error.remedy)
    cause, remedy = (prose(for_place(text, "panel")) for text in texts)
    return f'<div class="wb-refusal"><b>{cause}</b><br>{remedy}</div>'


def panel(
    question: str = "select",
    model: PathLike = DEFAULT_MODEL,
    providers: Names = None,
    *,
    result: Result | None = None,
    **arguments: Any,
) -> Panel:
    """Show controls for a function in a notebook: one for each of its arguments.

    Nothing runs until Run is pressed. The result is saved with the notebook.

    Args:
        question: "select", "compile", "copies", "profile", "prepare", "tune", "footprint",
            "diverge", "inspect" or "compare".
        model: The model that the panel starts with.
        providers: The providers that are ticked at the start.
        result: An earlier result. Its plot is shown until the first run, and under papermill.
        **arguments: Any other argument of that function. It fills in its control.

    Returns:
        The panel. Its `result` is the latest result.
    """
    if question not in QUESTIONS:
        raise WorkbenchError(f"There is no panel '{question}'.", choices(question, QUESTIONS))
    known = defaults_of(question)
    for name in arguments.keys() - known.keys():
        raise UnknownArgumentError(f"`{question}` has no argument '{name}'.", choices(name, known))
    providers = providers or arguments.pop("provider", None)
    # Of several, a function that takes one starts with the one that `result` is about.
    used = getattr(result, "provider", None)
    provider = used if used and used in as_list(providers) else providers
    given = {**arguments, "model": model, "providers": providers, "provider": provider}
    return Panel(question, given, result)
