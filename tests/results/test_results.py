"""One contract for every kind of result, on a saved sample of each format version."""

import ast
import json
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import nbformat
import pytest
import yaml
from msgspec.structs import replace
from nbclient import NotebookClient
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

import workbench as wb
from workbench.results.base import FORMAT
from workbench.results.html import summary_html
from workbench.results.records import Finding
from workbench.results.saved import KINDS
from workbench.results.tables import Table, Tables

SAVED = ROOT / "tests" / "saved"
SAMPLES = sorted(SAVED.glob("format-*/*.json"))
every_sample = pytest.mark.parametrize("file", SAMPLES, ids=lambda f: f"{f.parent.name}/{f.stem}")


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_every_kind_has_a_sample_of_the_current_format():
    assert {wb.load(file).kind for file in (SAVED / f"format-{FORMAT}").iterdir()} == set(KINDS)


@every_sample
def test_a_saved_result_opens_whole(file, tmp_path):
    result = wb.load(file)
    assert holds(json.loads(result.to_json()), json.loads(file.read_bytes()))
    assert wb.load(result.save(tmp_path / "new folder" / "again.json")) == result


@every_sample
def test_a_result_shows_and_draws_itself(file):
    result = wb.load(file)
    assert result.headline[:20] in repr(result) and "<table" in result._repr_html_()
    assert len(result.table) == len(result.rows()) > 0
    assert all(finding.id and finding.message and finding.remedy for finding in result.findings)
    assert result.plot().data
    assert all(result.plot(view).layout.title.text for view in result.views)
    with pytest.raises(AttributeError):
        result.findings = ()


def test_results_draw_without_onnx_runtime():
    code = (
        "import sys; sys.modules['onnxruntime'] = None; import workbench as wb\n"
        "print(sum(bool(wb.load(file).plot().data) for file in sys.argv[1:]))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code, *SAMPLES])) == len(SAMPLES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 99, "kind": "select"}', "Upgrade"),
        ('{"format": 1, "kind": "select"}', "not a saved result"),
        ("[" * 10**5, "not a saved result"),
        ("", "not a saved result"),
    ],
    ids=["newer", "incomplete", "nested", "empty"],
)
def test_what_cannot_be_loaded_is_refused(tmp_path, content, message):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load(tmp_path / "result.json")


def test_json_redirected_by_powershell_loads(tmp_path):
    (tmp_path / "result.json").write_text(SAMPLES[0].read_text("utf-8"), "utf-16")
    assert wb.load(tmp_path / "result.json") == wb.load(SAMPLES[0])


def test_text_stays_text_in_html():
    evil = "<img src=x onerror=alert(1)>`<b>`"
    assert "<img" not in summary_html(
        evil, evil, [Table(evil, [{evil: evil}])], [Finding(evil, "info", evil, evil)]
    )


def test_the_public_names_are_these():
    promised = """Candidate Settings ProviderError ProviderUnavailableError WorkbenchError
        __version__ cache inspect doctor explain footprint
        compile copies lab load load_ipython_extension profile providers read_trace report select
        panel compare sweep check session trace_panel workload tune prepare diverge view_graph
        watch run selftest"""
    assert set(wb.__all__) == set(promised.split())
    assert all(callable(getattr(wb, name)) for name in wb.__all__ if name != "__version__")


def test_loading_one_kind_imports_no_other_and_no_plotly():
    script = (
        "import sys, workbench as wb; repr(wb.load(sys.argv[1]));"
        "print(*(m for m in sys.modules if m.endswith(('.result', '.plots')) or m == 'plotly'))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, SAVED / "format-1/tune.json"])
    assert printed.split() == [b"workbench.commands.tune.result"]


@pytest.mark.slow
def test_a_kernel_shows_our_plot_without_nbformat_and_leaves_the_users_plots_alone():
    sources = (
        f"import sys, workbench as wb; ours = wb.load({str(SAMPLES[0])!r}).plot(); ours",
        "print({'nbformat', 'jsonschema'} & sys.modules.keys())",
        "import plotly.graph_objects as go; go.Figure().show(); go.Figure()",
        "ours.show(); ours",
        "go.Figure()",
    )
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    first, imported, theirs, again, after = NotebookClient(notebook).execute().cells

    def upload_buttons(cell):
        configs = [o.data["application/vnd.plotly.v1+json"].get("config", {}) for o in cell.outputs]
        return [config.get("showSendToCloud", "default") for config in configs]

    assert imported.outputs[0].text == "set()\n"
    assert upload_buttons(first) + upload_buttons(again) == [False] * 3
    assert upload_buttons(theirs) + upload_buttons(after) == ["default"] * 3


def test_a_table_has_the_same_names_on_screen_in_python_and_in_csv(tmp_path):
    copies = wb.load(SAVED / "format-1" / "copies.json")
    log = copies.tables["Transfer log"].frame
    assert "host to device" in set(log["way"])
    assert "time (ms, estimated)" in log

    copies.save_csv(tmp_path)
    written = (tmp_path / "copies-transfer-log.csv").read_text("utf-8-sig")
    for text in (copies._repr_html_(), written):
        assert "host to device" in text
        assert "time (ms, estimated)" in text


@pytest.mark.parametrize(
    ("former", "title"),
    [("Ways to choose", "Ways to choose a provider"), ("Left out", "Not tried")],
)
def test_released_notebooks_find_their_tables_by_the_former_titles(former, title):
    table = Table(title, [{"what": "int8"}])
    tables = Tables({title: table})
    assert tables[former] is table
    assert tables.get(former) is table
    assert list(tables) == [title]


def test_a_step_is_lossy_by_its_field_and_in_older_files_by_its_name():
    step = wb.load(SAVED / "format-1" / "prepare.json").steps[0]
    assert replace(step, name="fp16").is_lossy and not step.is_lossy
    assert replace(step, lossy=True).is_lossy
    assert not replace(step, name="fp16", lossy=False).is_lossy


def test_saving_replaces_only_an_earlier_result(tmp_path, own_cache):
    result = wb.load(SAVED / "format-1" / "copies.json")
    result.save(result.save(tmp_path / "result.json"))
    for name in ("mine.json", "copies-transfer-log.csv"):
        (tmp_path / name).write_text("mine")
    for write in (lambda: result.save(tmp_path / "mine.json"), lambda: result.save_csv(tmp_path)):
        with pytest.raises(wb.WorkbenchError, match="overwrite"):
            write()
    assert len(list(tmp_path.glob("*.*"))) == 3


@pytest.mark.slow
def test_all_that_the_package_imports_is_declared():
    imported = set()
    for file in (ROOT / "workbench").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in ("cpu", "cluster", "torch")]
    lines = [line for group in (project["dependencies"], *extras) for line in group]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    homes = packages_distributions() | {"rattler": ["py-rattler"]}  # It is only for Linux.
    assert not [
        name
        for name in imported - sys.stdlib_module_names - {"workbench"}
        if not declared & set(map(canonicalize_name, [name, *homes.get(name, ())]))
    ]
    # The conda environment gets the same list by installing the project.
    assert {"pip": [".[gpu]"]} in yaml.safe_load((ROOT / "environment.yml").read_text())[
        "dependencies"
    ]
