"""A panel that runs `select` on a model and providers of the user's choosing."""

import html
import os
from typing import Any, Unpack

import ipywidgets as widgets
from IPython.display import display

from workbench.arguments import Names, as_list, as_pairs
from workbench.catalog.table import describe_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.experiment import Settings
from workbench.measure.machine import survey_machine
from workbench.models.locate import DEFAULT_MODEL, sample_names
from workbench.selection.experiment import select
from workbench.selection.result import Selection


class SelectionPanel:
    """Shows itself in a notebook. `result` is the latest Selection."""

    def __init__(self, model: str, offered: dict[str, bool], settings: Settings) -> None:
        self.result: Selection | None = None
        self._first_model, self._settings = model, settings
        dims = as_pairs(settings.get("dims"), "NAME=SIZE")
        wide = {"layout": {"width": "40rem"}}
        self.model = widgets.Combobox(
            value=model, options=sample_names(), description="Model", **wide
        )
        self.dims = widgets.Text(
            ", ".join(f"{name}={size}" for name, size in dims.items()),
            description="Sizes",
            placeholder="batch=1, sequence=16",
            **wide,
        )
        self.providers = {
            name: widgets.Checkbox(ticked, description=name, indent=False, layout={"width": "7rem"})
            for name, ticked in offered.items()
        }
        self.providers["cpu"].value = self.providers["cpu"].disabled = True  # It is the reference.
        self.button = widgets.Button(description="Measure", button_style="primary")
        self.button.on_click(lambda _: self.measure())
        self.status, self.output = widgets.HTML(), widgets.Output()
        ticks = widgets.HBox([*self.providers.values()], layout={"flex_flow": "row wrap"})
        parts = [self.model, self.dims, ticks, self.button, self.status, self.output]
        self.widget = widgets.VBox(parts)

    def _current_settings(self) -> Settings:
        settings: Settings = {**self._settings, "dims": self.dims.value}
        if self.model.value != self._first_model:  # These belong to the first model.
            settings.update({"inputs": None, "shapes": None})
        options = as_pairs(settings.get("options"), "PROVIDER.KEY=VALUE").items()
        owners = {key: describe_provider(key.partition(".")[0]).name for key, _ in options}
        settings["options"] = {key: value for key, value in options if owners[key] in self._ticked}
        return settings

    @property
    def _ticked(self) -> list[str]:
        return [name for name, box in self.providers.items() if box.value]

    def measure(self) -> None:
        self.button.disabled, self.status.value = True, ""
        self.output.clear_output()
        try:
            with self.output:
                self._measure_and_show()
        finally:
            self.button.disabled = False

    def _measure_and_show(self) -> None:
        try:
            self.result = select(self.model.value.strip(), self._ticked, **self._current_settings())
        except WorkbenchError as error:
            self.status.value = f"<b>{html.escape(error.cause)}</b><br>{html.escape(error.remedy)}"
            return
        display(self.result, self.result.plot("latency"), self.result.plot("placement"))

    def _repr_mimebundle_(self, **arguments: Any) -> Any:
        return self.widget._repr_mimebundle_(**arguments)


def selection_panel(
    model: PathLike = DEFAULT_MODEL, providers: Names = None, **settings: Unpack[Settings]
) -> SelectionPanel:
    """Controls for `select`. Nothing is measured until its button is pressed."""
    machine = survey_machine(settings.get("python"), settings.get("plugins"))
    named = [name if ":" in name else machine.find(name).name for name in as_list(providers)]
    names = [*(each.name for each in machine.offered_by(machine.main) if not each.skip), *named]
    offered = {name: not named or name in named for name in names}
    return SelectionPanel(os.fspath(model), offered, settings)
