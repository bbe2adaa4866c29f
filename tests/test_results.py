"""One contract for every kind of result, on a saved sample of each format version."""

import json
import subprocess
import sys

import pytest
from support import ROOT

import workbench as wb
from workbench.results.base import FORMAT
from workbench.results.html import summary_html
from workbench.results.records import Finding
from workbench.results.saved import KINDS
from workbench.results.tables import Table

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
    assert all(each.id and each.message and each.remedy for each in result.findings)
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
    promised = """Candidate ProviderError ProviderUnavailableError WorkbenchError __version__
        cache inspect doctor explain footprint
        compile copies lab load load_ipython_extension profile providers read_trace report select
        panel compare sweep check session trace_panel workload tune prepare diverge view_graph"""
    assert set(wb.__all__) == set(promised.split())
    assert all(callable(getattr(wb, name)) for name in wb.__all__ if name != "__version__")


def test_drawing_builds_no_iri_grammar_and_jsonschema_can_still_use_it():
    pytest.importorskip("rfc3987_syntax")
    script = (
        "import sys, workbench.results.theme, jsonschema;"
        "print('rfc3987_syntax' in sys.modules,"
        " *(jsonschema.FormatChecker().conforms(text, 'iri') for text in ('a:b', ' ')))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True", "False"], done.stderr
