"""Controls for any of the questions, with progress and a Cancel that works."""

import html
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets as widgets
from IPython.display import display

from workbench.arguments import Names, as_list
from workbench.errors import UnknownArgumentError, WorkbenchError, choices
from workbench.files import PathLike, absolute
from workbench.models.locate import DEFAULT_MODEL
from workbench.notebook.answer import Answer, keep, python_line, stamps_at, unused
from workbench.notebook.fields import prose
from workbench.notebook.form import Form
from workbench.notebook.job import BackgroundCall
from workbench.notebook.memory import LastRun, PanelMemory
from workbench.notebook.outputs import when_cell_is_replaced
from workbench.notebook.questions import QUESTIONS, panel_options
from workbench.progress import is_batch_notebook
from workbench.results.base import Result
from workbench.results.exported import for_display
from workbench.results.output import OtherModelError
from workbench.results.saved import load
from workbench.results.wording import for_place

_RELOADED = "This page was reloaded. To have results saved in the notebook, run this cell again."
_FROM_BEFORE = "It is from the last time that this panel ran."
_LOOK_AGAIN_SECONDS = 1  # for files that were uploaded meanwhile
_KEEP_EVERY_OUTPUT = ("tune", "profile")  # A recipe or a trace belongs to the run that made it.


class _Controls(NamedTuple):
    fields: dict[str, str | bool]
    providers: list[str]


class Panel:
    """Shows itself in a notebook. `result` is the latest answer, and `fields` are its controls."""

    def __init__(
        self, question: str, arguments: dict[str, Any], result: Result | None, is_bare: bool = False
    ) -> None:
        """`is_bare` says that it was given no argument, so its last settings are the best guess."""
        self.question = question
        self.result = result
        self._job: BackgroundCall | None = None
        self._thread: threading.Thread | None = None
        self._is_static = is_batch_notebook()
        if not self._is_static:
            self._build(arguments)
            if result is None:
                self._restore(is_bare)
            when_cell_is_replaced(self._stop)

    def _build(self, arguments: dict[str, Any]) -> None:
        from workbench.notebook.mount import Mount

        self._form = Form(self.question, arguments, self._show_whether_old)
        self._answer = Answer()
        self.fields = {name: field.control for name, field in self._form.fields.items()}
        self.providers = self._form.providers.boxes if self._form.providers else {}
        self.summary = self._answer.summary
        self.figure = self._answer.figure

        actions = self._build_actions()
        self.status = widgets.HTML()
        self.view = widgets.Dropdown(description="Plot", layout={"display": "none"})
        self.view.add_class("wb-control").observe(lambda _: self._draw(), "value")
        css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
        style = widgets.HTML(f"<style>{css}</style>", layout={"display": "none"})
        self._parts = [style, self._form.widget, actions, self.status, widgets.HBox([self.view])]
        self.widget = widgets.VBox(self._parts).add_class("wb-panel")
        self.widget.add_class("tex2jax_ignore").add_class("mathjax_ignore")

        note = f"To use the controls of the {self.question} panel, run this cell in JupyterLab."
        self._mount = Mount(self.widget, note, self._show_result_inside)
        self._measured_controls = self._controls()
        self._why_old = ""
        self._offer_views()
        self._memory = PanelMemory(self.question)
        self._is_closed = threading.Event()

    def _restore(self, with_controls: bool) -> None:
        """Show the last result again, since running the cell has cleared it from the notebook."""
        last = self._memory.recall()
        if last is None:
            return
        try:
            self.result = load(last.files[0])
        except WorkbenchError:  # The user has removed it.
            return
        if with_controls:
            self._form.restore(last.controls, last.providers)
        self._answer.describe(self.result, last.call, [absolute(file) for file in last.files])
        self._offer_views()
        self._mark_old(_FROM_BEFORE)

    def _follow_the_folder(self) -> None:
        while not self._is_closed.wait(_LOOK_AGAIN_SECONDS):
            self._form.refresh_if_changed()

    def _build_actions(self) -> Any:
        self.run_button = widgets.Button(description="Run", button_style="primary")
        self.run_button.on_click(lambda _: self.start())
        self.cancel_button = widgets.Button(description="Cancel", disabled=True)
        self.cancel_button.on_click(lambda _: self.cancel())
        self.bar = widgets.FloatProgress(max=1, layout={"visibility": "hidden"})
        return widgets.HBox([self.run_button, self.cancel_button, self.bar])

    def _controls(self) -> _Controls:
        """Return what every control holds now, to tell later whether any has changed."""
        ticked = [name for name, box in self.providers.items() if box.value]
        return _Controls({name: control.value for name, control in self.fields.items()}, ticked)

    def start(self) -> None:
        """Press Run. It returns at once, so that the kernel stays free to hear Cancel."""
        if self.run_button.disabled:
            return
        try:
            arguments = self._form.checked_values()
        except WorkbenchError as error:
            self._fail(error)
            return
        if self.question in _KEEP_EVERY_OUTPUT and self._out(arguments):
            arguments["out"] = self._unused_out(arguments)
        self._job = BackgroundCall(self.question, arguments)
        self._set_running(True, "Starting…")
        self._mark_old("A new measurement was started.")
        work = (self._job, self._controls())
        self._thread = threading.Thread(target=self._work, args=work, daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        """Press Cancel."""
        if self._job:
            self._job.cancel()

    def wait(self) -> None:
        """Wait until the measurement has ended."""
        if self._thread:
            self._thread.join()

    def _stop(self) -> None:
        self.cancel()
        self.wait()
        self._is_closed.set()
        self._mount.close()

    def _out(self, arguments: dict[str, Any]) -> Any:
        """Return where a run with these arguments writes, or None."""
        option = panel_options(self.question).get("out")
        if option is None:
            return None
        return arguments.get("out", option.default)

    def _unused_out(self, arguments: dict[str, Any]) -> str:
        out = Path(str(self._out(arguments)))
        is_file = self.question in ("profile", "compare") or out.suffix == ".onnx"
        return str(unused(out, is_folder=not is_file))

    def _run(self, job: BackgroundCall) -> tuple[Result | None, list[Path]]:
        """Return the result, and the files that the run wrote."""
        earlier = stamps_at(self._out(job.arguments))
        try:
            result = job.run(self._progress)
        except OtherModelError:  # The user has switched models, and both outputs are kept.
            job.arguments["out"] = self._unused_out(job.arguments)
            result = job.run(self._progress)
        now = stamps_at(self._out(job.arguments))
        return result, [file for file, stamp in now.items() if earlier.get(file) != stamp]

    def _work(self, job: BackgroundCall, controls: _Controls) -> None:
        try:
            result, written = self._run(job)
            if result is None:
                self._finish(status="Cancelled.", why_old="The last run was cancelled.")
                return
            self.result = result
            self._measured_controls = controls
            saved = keep(result, self.question)
            call = python_line(self.question, job.arguments)
            self._answer.describe(result, call, [*saved, *written])
            if saved:
                files = [_from_here(file) for file in (*saved, *written)]
                self._memory.remember(LastRun(controls.fields, controls.providers, call, files))
            self._offer_views()
            self._form.refresh()
            self._finish(status="", why_old="")
        except Exception as error:  # In a thread, nobody else would see it.
            self._fail(error)

    def _progress(self, share: float, text: str) -> None:
        self.bar.value = share
        self.status.value = f"{html.escape(text)}…"

    def _fail(self, error: Exception) -> None:
        self._finish(status=_refusal(error), why_old="The last run failed.")

    def _finish(self, status: str, why_old: str) -> None:
        self._mark_old(why_old)
        self._set_running(False, status)

    def _set_running(self, is_running: bool, status: str) -> None:
        self.bar.value = 0
        self.bar.layout.visibility = "visible" if is_running else "hidden"
        self.status.value = status
        self.cancel_button.disabled = not is_running
        self.run_button.disabled = is_running

    def _mark_old(self, why_old: str) -> None:
        """Say why the result on screen is old. With no reason, only a changed control ages it."""
        self._why_old = why_old
        self._show_whether_old()

    def _show_whether_old(self) -> None:
        if self.result is None:
            return
        why_old = self._why_old
        if not why_old and self._controls() != self._measured_controls:
            why_old = "The settings have changed since it was measured."
        self._answer.mark(why_old)

    def _offer_views(self) -> None:
        if self.result is None:
            return
        views = _views_with_content(self.result)
        chosen = self.view.value
        with self.view.hold_trait_notifications():
            self.view.options = views
        if chosen in views:
            self.view.value = chosen
        else:
            # The "table" view repeats a table that the panel shows anyway.
            self.view.value = next((view for view in views if view != "table"), views[0])
        self.view.layout.display = None if len(views) > 1 else "none"
        if self.view.value == chosen:  # Any other was drawn when it was set.
            self._draw()

    def _draw(self) -> None:
        if self.result is not None and self.view.value:
            is_unseen = self._job is not None and not self._mount.is_on_screen
            self._answer.draw(self.result, self.view.value, is_unseen=is_unseen)

    def _show_result_inside(self) -> None:
        """Show the result in the widget, and hide the three outputs that follow it.

        A reloaded page no longer knows which outputs an update is for.
        """
        first = f".jp-OutputArea-child:has(.{self._mount.place})"
        outputs = f"{first} + *, {first} + * + *, {first} + * + * + *"
        note = widgets.HTML(f"<style>{outputs} {{ display: none; }}</style><i>{_RELOADED}</i>")
        self.widget.children = [*self._parts, note, self._answer.head, self.figure, self.summary]

    def _ipython_display_(self) -> None:
        if self._is_static:
            bundle = self._repr_mimebundle_()
            if self.result is not None:
                bundle = for_display(bundle)
            display(bundle, raw=True)
            return
        self.widget.children = self._parts
        self._mount.display()
        self._answer.display()
        self._is_closed.clear()
        threading.Thread(target=self._follow_the_folder, daemon=True).start()
        when_cell_is_replaced(self._stop)

    def _repr_mimebundle_(self, **arguments: Any) -> Any:
        if not self._is_static:
            return self.widget._repr_mimebundle_(**arguments)
        if self.result is None:
            return {"text/plain": f"In JupyterLab, this is a panel that runs `{self.question}`."}
        return self.result.plot()._repr_mimebundle_(**arguments)


def _views_with_content(result: Result) -> tuple[str, ...]:
    """Leave out the plots that would only say why they are empty, unless all would."""
    return tuple(view for view in result.views if result.plot(view).data) or result.views[:1]


def _from_here(file: Path) -> str:
    """Name a file from the notebook's folder, which may be moved with it."""
    return os.fspath(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def _refusal(error: Exception) -> str:
    if isinstance(error, WorkbenchError):
        cause = error.cause
        remedy = error.remedy
    else:
        cause = f"{type(error).__name__}: {error}"
        remedy = "Call the function in a cell to see more."
    cause_html = prose(for_place(cause, "panel"))
    remedy_html = prose(for_place(remedy, "panel"))
    return f'<div class="wb-refusal"><b>{cause_html}</b><br>{remedy_html}</div>'


def panel(
    question: str = "select",
    model: PathLike = DEFAULT_MODEL,
    providers: Names = None,
    *,
    result: Result | None = None,
    **arguments: Any,
) -> Panel:
    """Show controls for a function in a notebook: one for each of its arguments.

    Nothing runs until Run is pressed. The result is saved with the notebook, and shows again when
    the cell is run again. A panel that is given no argument also gets its last settings back.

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
    known = panel_options(question)
    for name in arguments:
        if name not in known:
            cause = f"`{question}` has no argument '{name}'."
            raise UnknownArgumentError(cause, choices(name, known))

    is_bare = model == DEFAULT_MODEL and not (providers or arguments)
    providers = providers or arguments.pop("provider", None)
    given = {**arguments, "model": model, "providers": providers, "provider": providers}
    # Of several, a function that takes one starts with the one that `result` is about.
    measured = getattr(result, "provider", None)
    if measured and measured in as_list(providers):
        given["provider"] = measured
    return Panel(question, given, result, is_bare)
