"""The panels, without a browser."""

import ast
import inspect
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from support import QUICK

import workbench as wb
from workbench.commands.prepare.plan import Plan
from workbench.measure.settings import SETTINGS
from workbench.models.locate import open_model
from workbench.notebook.answer import python_line
from workbench.notebook.questions import QUESTIONS, panel_options
from workbench.runtime.turns import cell_turn, panel_turn

SAVED = Path(__file__).parents[1] / "saved" / "format-1"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(panel):
    panel.run_button.click()
    panel.wait()
    return panel.result


def shown(widget):
    widgets = [widget]
    for child in getattr(widget, "children", ()):
        widgets += shown(child)
    return widgets


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_argument_has_a_control_with_a_label_and_help(question):
    names = set()
    for parameter in inspect.signature(getattr(wb, question)).parameters.values():
        if parameter.kind == parameter.VAR_KEYWORD:
            names.update(SETTINGS)
        else:
            names.add(parameter.name)
    if question == "prepare":
        names.update(Plan.__dataclass_fields__)
    panel = wb.panel(question)
    assert set(panel.fields) == names - {"provider", "providers"}
    assert ("cpu" in panel.providers) == bool(names & {"provider", "providers"})
    on_screen = shown(panel.widget)
    for name, control in panel.fields.items():
        option = panel_options(question)[name]
        assert control in on_screen and control.description == option.label
        assert option.about, name
        assert "--" not in option.about and "exit" not in option.about.lower(), name


def test_a_panel_takes_every_setting_and_refuses_an_unknown_argument():
    given = {"dims": "batch=2", "shapes": {"x": [1, 2]}, "options": {"cuda": {"device_id": 1}}}
    panel = wb.panel("prepare", fp16=True, **dict.fromkeys(SETTINGS) | given)
    assert [panel.fields[key].value for key in given] == ["batch=2", "x=1x2", "cuda.device_id=1"]
    assert panel._form.fold.titles == ("More settings (set: Input shapes, Provider options)",)
    for question, wrong in (("select", "budgte"), ("select", "fp16"), ("inspect", "budget")):
        with pytest.raises(wb.WorkbenchError, match=f"no argument '{wrong}'"):
            wb.panel(question, **{wrong: 1})


def test_it_offers_nearby_models_and_the_open_sizes_of_the_chosen_one(tmp_path):
    for folder in ("models", ".hidden"):
        (tmp_path / folder).mkdir()
        shutil.copy(open_model("sample:encoder").path, tmp_path / folder / "text.onnx")
    panel = wb.panel("select", dims={"batch": (1, 4)})
    assert [offer for offer in panel.fields["model"].options if ":" not in offer] == [
        "models/text.onnx"
    ]
    panel.fields["model"].value = "models/text.onnx"
    sizes = panel._form.sizes.boxes
    assert {name: box.value for name, box in sizes.items()} == {"batch": "1..4", "sequence": ""}
    sizes["sequence"].value = "9"
    assert panel._form.values()["dims"] == "batch=1..4, sequence=9"


def test_changing_the_model_keeps_every_value_and_says_so():
    inputs = {"x": np.zeros(2)}
    panel = wb.panel("copies", feed={"y": "x"}, steps=3, inputs=inputs)
    panel.fields["model"].value = "sample:encoder"
    values = panel._form.values()
    assert (values["feed"], values["steps"]) == ({"y": "x"}, 3) and values["inputs"] is inputs
    assert "“Inputs”, “Feed”, “Steps”" in panel._form.notice.value


def test_where_one_provider_is_measured_only_one_can_be_ticked():
    panel = wb.panel("compile", providers="cpu")
    panel.providers["cuda"].value = True
    assert [name for name, box in panel.providers.items() if box.value] == ["cuda"]
    assert panel._form.values()["provider"] == "cuda"


def test_an_empty_model_is_refused_and_a_given_result_is_shown_then_marked_old():
    given = wb.load(SAVED / "select.json")
    panel = wb.panel("select", result=given)
    assert panel.figure.outputs and set(given.views) - set(panel.view.options) == {"sizes"}
    panel.fields["budget"].value = "2"
    assert "settings have changed" in panel._answer.head.value
    panel.fields["budget"].value = ""
    assert not panel._answer.head.value
    panel.fields["model"].value = " "
    assert run(panel) is given and "“Model” is empty" in panel.status.value
    assert "Old result" in panel._answer.head.value


def test_the_line_of_python_has_the_values_that_were_used():
    panel = wb.panel("select", Path("it's.onnx"), "cpu", dims={"batch": 2})
    panel.fields["others"].value = "a.onnx, b c.onnx"
    panel.fields["budget"].value = "2.5"
    call = ast.parse(python_line("select", panel._form.values())).body[0].value
    assert {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords} == {
        "model": "it's.onnx",
        "providers": ["cpu"],
        "dims": {"batch": 2},
        "budget": 2.5,
        "others": ["a.onnx", "b c.onnx"],
    }


def test_a_cell_and_a_panel_take_turns(monkeypatch):
    order = []
    waiting = threading.Event()
    monkeypatch.setattr("workbench.runtime.turns.announce", lambda _: waiting.set())

    def cell():
        with cell_turn(), cell_turn():
            order.append("cell")

    with panel_turn("select", lambda _: True):
        thread = threading.Thread(target=cell)
        thread.start()
        assert waiting.wait(30)
        order.append("panel")
    thread.join()
    with cell_turn(), panel_turn("tune", order.append) as has_turn:
        assert not has_turn and order == ["panel", "cell", "a cell"]


@pytest.mark.slow
def test_a_panel_measures_what_its_controls_say():
    panel = wb.panel("select", providers="cpu", **QUICK)
    panel.fields["model"].value = "sample:encoder"
    panel.fields["dims"].value = "sequence=5"
    assert run(panel).model.inputs[0].shape == (1, 5) and panel.figure.outputs
    assert [candidate.label for candidate in panel.result.candidates] == ["cpu"]
    assert wb.load("workbench-results/select.json").headline == panel.result.headline
    panel.fields["model"].value = "<b>missing.onnx"
    run(panel)
    assert "&lt;b&gt;missing.onnx" in panel.status.value and not panel.run_button.disabled
    panel.fields["max_drop"].value = "1%"
    run(panel)
    assert "“Metric”" in panel.status.value and not {"`", "--"} & set(panel.status.value.split())


@pytest.mark.slow
def test_running_the_tune_panel_twice_keeps_both_recipes():
    panel = wb.panel("tune", providers="cpu", budget=0.1)
    recipes = {}
    for _ in range(2):
        recipe = Path(run(panel).recipe)
        recipes[recipe] = recipe.read_bytes()
    assert [file.parent.name for file in recipes] == ["workbench-recipe", "workbench-recipe-2"]
    assert all(file.read_bytes() == content for file, content in recipes.items())
    assert 'href="./workbench-recipe-2/recipe.py"' in panel.summary.value
