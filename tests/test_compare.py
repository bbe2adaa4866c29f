import json

import pytest
from msgspec.structs import replace
from support import ROOT, finding_ids

import workbench as wb

SAVED = ROOT / "tests" / "saved" / "format-1"


def selection(ms=10, reach=0.02, environment=(), **changes):
    """The saved selection, with one candidate whose rounds lie within `reach` of `ms`."""
    saved = wb.load(SAVED / "select.json")
    rounds = tuple((ms * (1 + reach * step / 5),) for step in range(-5, 6))
    timing = {"median_ms": ms, "ci_ms": (ms * 0.995, ms * 1.005), "rounds": rounds}
    candidate = replace(saved.candidate("cpu"), **{**timing, **changes})
    setting = replace(saved.environment, **dict(environment))
    return replace(saved, candidates=(candidate,), environment=setting)


@pytest.mark.parametrize(
    ("after", "verdict", "passed"),
    [
        ({"ms": 10.2}, "noise", True),
        ({"ms": 11, "reach": 0.2}, "noise", True),
        ({"ms": 10.4, "reach": 0.001}, "noise", True),
        ({"ms": 11}, "slower", False),
        ({"ms": 8}, "faster", True),
        ({"status": "unavailable", "median_ms": None}, "broken", False),
        ({"evidence": "emulated", "median_ms": None}, "broken", False),
    ],
)
def test_noise_is_told_from_change(after, verdict, passed):
    result = wb.compare(selection(), selection(**after), max_regression="5%")
    assert (result.pairs[0].verdict, result.passed) == (verdict, passed)


def test_a_slowdown_within_the_gate_passes_and_an_unexplained_one_says_so():
    result = wb.compare(selection(), selection(ms=11), max_regression="20%")
    assert (result.pairs[0].verdict, result.passed) == ("slower", True)
    assert "busy machine" in result.headline
    upgraded = selection(ms=11, environment={"onnxruntime": "9.9"})
    assert "busy machine" not in wb.compare(selection(), upgraded).headline


def test_a_repeat_reports_drift_and_fails_no_gate():
    result = wb.compare(selection(ms=12.5), selection(), max_regression="5%", is_repeat=True)
    assert "up to 25.0%" in result.headline and result.passed is None and not result.findings


def test_changes_of_environment_and_placement_are_named():
    after = selection(environment={"onnxruntime": "9.9"}, nodes={"cpu": 1})
    result = wb.compare(selection(), after)
    assert [(each.what, each.after) for each in result.environment_changes] == [
        ("onnxruntime", "9.9")
    ]
    assert result.placement_changes[0].after == "cpu 1" and result.passed is None
    assert finding_ids(result) == {"environment-changed", "placement-changed"}


def test_two_reports_gate_a_build(tmp_path, cli):
    report = wb.load(SAVED / "report.json")
    lessons = tuple(replace(report.lessons[0], name=name, status="ok") for name in ("a", "b"))
    for name, ms in (("old", 10), ("new", 12)):
        replace(report, lessons=lessons).save(tmp_path / name / "report.json")
        selection(ms).save(tmp_path / name / "a.json")
        wb.load(SAVED / "compile.json").save(tmp_path / name / "b.json")
    done = cli("compare", tmp_path / "old", tmp_path / "new", "--max-regression", "5%", "--json")
    saved = json.loads(done.stdout)
    assert (done.returncode, saved["regressions"]) == (1, ["a · cpu · latency_ms"])
    assert "b · source · create_ms" in [each["name"] for each in saved["pairs"]]
    assert (
        cli("compare", tmp_path / "old", tmp_path / "new", "--max-regression", "25%").returncode
        == 0
    )


def test_what_cannot_be_compared_never_passes():
    with pytest.raises(wb.WorkbenchError, match="no metric in common"):
        wb.compare(SAVED / "select.json", SAVED / "copies.json", max_regression="5%")
    with pytest.raises(wb.WorkbenchError, match="Write 5%"):
        wb.compare(selection(), selection(), max_regression=5)
