"""A panel's controls: one for each option of its function."""

import contextlib
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import traitlets

from workbench.arguments import as_list, as_pairs
from workbench.errors import WorkbenchError
from workbench.measure.settings import SETTINGS
from workbench.notebook import offers
from workbench.notebook.fields import FROM_PYTHON, Field, pairs_text, prose, row, titled
from workbench.notebook.questions import QUESTIONS, panel_options
from workbench.options import Option
from workbench.runtime.machine import survey_machine

# What may not fit another model. The form points these out when the model is changed.
_OF_ONE_MODEL = (
    "dims",
    "shapes",
    "inputs",
    "feed",
    "steps",
    "ranges",
    "calibration",
    "pre",
    "post",
    "pipeline",
    "metric",
    "others",
    "other",
    "share_with",
    "keep_fp32",
    "dynamic_axes",
)
_DECIDING_SIZES = ("model", "pipeline", "feed")


class ProviderBoxes:
    """A checkbox for each provider. Where only one is measured, a second tick clears the first."""

    def __init__(self, option: Option, given: Any, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._is_single = option.name == "provider"
        self.boxes: dict[str, Any] = {}
        self._given = as_list(given)  # Until the first offer, which looks them up.
        self._given_by_label: dict[str, Any] = {}
        self._group = widgets.Box()
        if self._is_single:
            about = "Tick one. With none ticked, a suitable one is chosen."
        else:
            about = "With none ticked, all that can run here are used."
        self.box = row(titled(option.label, self._group), about)

    def offer(self, python: Any, plugins: Any) -> None:
        """Show the providers of that interpreter. What is ticked stays."""
        machine = survey_machine(python, plugins)
        for candidate in self._given:
            if isinstance(candidate, str) and ":" not in candidate:
                candidate = machine.find(candidate).name
            label = getattr(candidate, "label", None) or getattr(candidate, "provider", candidate)
            self._given_by_label[label] = candidate
        self._given = []

        ticked = self.ticked or list(self._given_by_label)
        if self._is_single:
            ticked = sorted(ticked, key=lambda name: name == "cpu")[:1]
        providers = machine.offered_by(machine.main)
        offered = [provider.name for provider in providers if not provider.skip]
        self.boxes.clear()
        for name in dict.fromkeys([*offered, *self._given_by_label, *ticked]):
            self.boxes[name] = widgets.Checkbox(name in ticked, description=name, indent=False)
            self.boxes[name].observe(self._on_tick, "value")
        self._group.children = list(self.boxes.values())

    def _on_tick(self, change: Any) -> None:
        if self._is_single and change.new:
            for box in self.boxes.values():
                box.value = box is change.owner
        self._on_change()

    @property
    def ticked(self) -> list[str]:
        """The labels of the boxes that are ticked."""
        return [label for label, box in self.boxes.items() if box.value]

    @property
    def value(self) -> Any:
        """The argument for the function, or None if nothing is ticked."""
        candidates = [self._given_by_label.get(label, label) for label in self.ticked]
        if not candidates:
            return None
        if self._is_single:
            return candidates[0]
        return candidates


class SizeBoxes:
    """A box for each dimension that the model leaves open. They and `dims` follow each other."""

    def __init__(self, dims_control: Any) -> None:
        self._dims_control = dims_control
        self._is_following = False  # Or each change would answer the other for ever.
        self.boxes: dict[str, Any] = {}
        self._group = widgets.Box()
        self.box = row(titled("Open in this model", self._group), "")
        dims_control.observe(self._follow_dims, "value")

    def offer(self, sizes: tuple[list[str], list[str]] | None) -> None:
        """Show these open dimensions and inputs with unnamed ones, or else nothing."""
        self.box.layout.display = "none" if sizes is None else None
        names, unnamed_inputs = sizes or ([], [])
        self.boxes = {name: widgets.Text(description=name, placeholder="default") for name in names}
        self._follow_dims()
        for box in self.boxes.values():
            box.add_class("wb-size").observe(self._follow_boxes, "value")
        self._group.children = list(self.boxes.values())

        about = "A size or a range for each." if names else ""
        if unnamed_inputs:
            inputs = ", ".join(unnamed_inputs)
            about += f" Some sizes of {inputs} have no name: use “{SETTINGS['shapes'].label}”."
        self.box.children[1].value = prose(about or "None: all of its input sizes are fixed.")

    def _dims(self) -> dict[str, Any]:
        try:
            return as_pairs(self._dims_control.value, "")
        except WorkbenchError:  # It is still being typed.
            return {}

    def _follow_dims(self, _: object = None) -> None:
        if self._is_following:
            return
        self._is_following = True
        dims = self._dims()
        for name, box in self.boxes.items():
            box.value = str(dims.get(name, ""))
        self._is_following = False

    def _follow_boxes(self, _: object) -> None:
        if self._is_following:
            return
        self._is_following = True
        dims = self._dims()
        for name, box in self.boxes.items():
            dims[name] = box.value.strip()
        self._dims_control.value = pairs_text({name: size for name, size in dims.items() if size})
        self._is_following = False


class Form:
    """All controls of one panel. `on_change` is called whenever one of them changes."""

    def __init__(self, question: str, given: dict[str, Any], on_change: Callable[[], None]) -> None:
        self._options = panel_options(question)
        self._shown_at_once = QUESTIONS[question]
        self._on_change = on_change
        self.fields: dict[str, Field] = {}
        self.providers: ProviderBoxes | None = None
        self.notice = widgets.HTML().add_class("wb-notice")
        self._pickers: dict[str, Any] = {}

        shown = []
        folded = []
        files = offers.files_nearby()
        for name, option in self._options.items():
            value = given.get(name)
            if value is None:
                value = option.default
            rows = self._add(option, value, offers.suggestions(name, files))
            if name in self._shown_at_once:
                shown += rows
            else:
                folded += rows
        self.fold = widgets.Accordion([widgets.VBox(folded)])
        if folded:
            shown.append(self.fold)
        self.widget = widgets.VBox([*shown, self.notice])

        self._model = self._value("model")
        self._sizes_are_of = [self._value(name) for name in _DECIDING_SIZES]
        self._from_previous_model: dict[str, Any] = {}
        self._offer_providers()
        self.refresh()
        self._describe()

    def _add(self, option: Option, value: Any, suggestions: list[str]) -> list[Any]:
        """Make the controls of one option, and return their rows."""
        name = option.name
        if name in ("provider", "providers"):
            self.providers = ProviderBoxes(option, value, self._changed)
            return [self.providers.box]
        field = Field(option, value, suggestions)
        self.fields[name] = field
        field.control.observe(lambda _: self._changed(), "value")
        if name in ("python", "plugins"):
            field.control.continuous_update = False
            field.control.observe(lambda _: self._try_to_offer_providers(), "value")
        if name == "dims":
            self.sizes = SizeBoxes(field.control)
            return [field.box, self.sizes.box]
        if name in ("model", "other", "before", "after"):
            self._pickers[name] = _add_picker(field)
        return [field.box]

    def refresh(self) -> None:
        """Look at the folder again: a run may have written or downloaded a model."""
        self._folders = offers.FolderStamps()
        files = offers.files_nearby()
        for name, field in self.fields.items():
            offered = offers.suggestions(name, files)
            if isinstance(field.control, widgets.Combobox):
                field.control.options = offered
            if picker := self._pickers.get(name):
                picker.options = [("Choose…", ""), *((file, file) for file in offered)]
                picker.value = ""
        if "dims" in self.fields and not self.sizes.boxes:
            self.sizes.offer(self._open_sizes())

    def refresh_if_changed(self) -> None:
        """Look at the folder again if a file was added to it, as by an upload."""
        if self._folders.have_changed():
            self.refresh()

    def restore(self, controls: dict[str, str | bool], providers: list[str]) -> None:
        """Set the controls to what they held earlier, as far as they can still hold that."""
        for name, value in controls.items():
            if name in self.fields and value != FROM_PYTHON:
                with contextlib.suppress(traitlets.TraitError):  # It is no longer a choice.
                    self.fields[name].control.value = value
        if self.providers:
            for name, box in self.providers.boxes.items():
                box.value = name in providers
        self._from_previous_model = {}
        self._describe()

    def _open_sizes(self) -> tuple[list[str], list[str]] | None:
        model = str(self._model or "")
        if "pipeline" not in self.fields:
            return offers.open_sizes(model)
        # In `copies`, a sample's name means its pipeline, unless outputs are fed back.
        prefers_pipeline = "feed" in self.fields and self._value("feed") is None
        pipeline = offers.pipeline_named(model, self._value("pipeline"), prefers_pipeline)
        return offers.pipeline_sizes(pipeline) if pipeline else offers.open_sizes(model)

    def _value(self, name: str) -> Any:
        if name in self.fields:
            return self.fields[name].value
        if self.providers and name in ("provider", "providers"):
            return self.providers.value
        return None

    def _offer_providers(self) -> None:
        if self.providers:
            self.providers.offer(self._value("python"), self._value("plugins"))

    def _try_to_offer_providers(self) -> None:
        try:
            self._offer_providers()
        except WorkbenchError as error:
            self.notice.value = prose(error.cause)

    def _changed(self) -> None:
        model = self._value("model")
        if model != self._model:
            self._change_model(model)
        subject = [self._value(name) for name in _DECIDING_SIZES]
        if "dims" in self.fields and subject != self._sizes_are_of:
            self._sizes_are_of = subject
            self.sizes.offer(self._open_sizes())
        self._describe()
        self._on_change()

    def _change_model(self, model: Any) -> None:
        self._model = model
        self._from_previous_model = {}
        for name in _OF_ONE_MODEL:
            if self._value(name) is not None:
                self._from_previous_model[name] = self.fields[name].control.value

    def _describe(self) -> None:
        """Point out what the previous model left, and what is set but folded away."""
        kept = []
        for name, text in self._from_previous_model.items():
            if self.fields[name].control.value == text:
                kept.append(f"“{self._options[name].label}”")
        if kept:
            advice = "Change or clear what does not fit this model."
            self.notice.value = prose(f"Kept from the previous model: {', '.join(kept)}. {advice}")
        else:
            self.notice.value = ""

        folded = [name for name in self.values() if name not in self._shown_at_once]
        title = "More settings"
        if folded:
            title += f" (set: {', '.join(self._options[name].label for name in folded)})"
        self.fold.titles = (title,)

    def values(self) -> dict[str, Any]:
        """Return what is set. Switches at their defaults are left out."""
        values = {}
        for name, option in self._options.items():
            value = self._value(name)
            is_default = value is None or (option.is_switch and value == option.default)
            if not is_default:
                values[name] = value
        return values

    def checked_values(self) -> dict[str, Any]:
        """Return what is set, or raise if a control that must have a value is empty."""
        values = self.values()
        for name, option in self._options.items():
            # The function would measure a sample instead.
            needs_model = name == "model" and option.default and "pipeline" not in values
            if name not in values and (option.is_required or needs_model):
                remedy = "Choose a file, or type its path."
                raise WorkbenchError(f"“{option.label}” is empty.", remedy)
        return values


def _add_picker(field: Field) -> Any:
    """Put a list of all files beside a field. A browser suggests only what matches its text."""

    def fill_in(change: Any) -> None:
        if change.new:
            field.control.value = change.new
            picker.value = ""

    picker = widgets.Dropdown().add_class("wb-picker")
    picker.observe(fill_in, "value")
    control, help_text = field.box.children
    field.box.children = [widgets.Box([control, picker]).add_class("wb-control"), help_text]
    return picker
