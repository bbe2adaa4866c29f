import json

import pytest
from msgspec.structs import replace
from support import ROOT, finding, finding_ids

import workbench as wb
from workbench.results.records import Finding, MachineSpeed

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
    ("after", "verdict", "gate"),
    [
        ({"ms": 10.2}, "noise", "passed"),
        ({"ms": 11, "reach": 0.2}, "noise", "undecided"),
        ({"ms": 10, "ci_ms": (8, 12)}, "noise", "undecided"),
        ({"ms": 10.4, "reach": 0.001}, "noise", "passed"),
        ({"ms": 11}, "slower", "failed"),
        ({"ms": 8}, "faster", "passed"),
        ({"status": "unavailable", "median_ms": None}, "broken", "failed"),
        ({"evidence": "emulated", "median_ms": None}, "broken", "failed"),
    ],
)
def test_noise_is_told_from_change(after, verdict, gate):
    result = wb.compare(selection(), selection(**after), max_regression="5%")
    assert (result.pairs[0].verdict, result.gate) == (verdict, gate)
    assert result.passed is (gate == "passed")


def test_an_undecided_gate_names_the_limit_that_these_runs_can_show():
    runs = selection(), selection(ci_ms=(8, 12))
    noise = finding(wb.compare(*runs, max_regression="5%"), "within-noise")
    assert noise.data["metrics"] == ["select · cpu · latency_ms"]
    assert 0.10 <= noise.data["least_limit_share"] < 0.11
    assert "11% or more" in noise.message
    assert wb.compare(*runs, max_regression="11%").passed


def test_two_emulated_results_are_undecided():
    emulated = selection(evidence="emulated", median_ms=None)
    result = wb.compare(emulated, emulated, max_regression="5%")
    assert (result.gate, result.passed) == ("undecided", False)
    assert "Nothing was timed" in result.headline and "gate-undecided" in finding_ids(result)


@pytest.mark.parametrize(("severity", "gate"), [("warning", "undecided"), ("info", "passed")])
def test_a_provider_that_both_runs_lack_counts_if_it_was_named(severity, gate):
    lacking = Finding("provider-unavailable", severity, "cuda is unavailable.", "-")
    run = replace(selection(), findings=(lacking,))
    assert wb.compare(run, run, max_regression="5%").gate == gate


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
    after = selection(environment={"onnxruntime": "9.9"}, nodes={"cpu": 1, "cuda": 2})
    result = wb.compare(selection(), after)
    [change] = result.environment_changes
    assert (change.what, change.after) == ("onnxruntime", "9.9")
    assert finding(result, "environment-changed").data["changes"][0]["after"] == "9.9"
    assert result.placement_changes[0].after == "1 on cpu, 2 on cuda" and result.passed is None
    assert finding_ids(result) == {"environment-changed", "placement-changed"}


@pytest.mark.slow
def test_two_reports_gate_a_build(tmp_path, cli):
    report = wb.load(SAVED / "report.json")
    lessons = tuple(replace(report.lessons[0], name=name, status="ok") for name in ("a", "b"))
    for name, ms in (("old", 10), ("new", 12)):
        replace(report, lessons=lessons).save(tmp_path / name / "report.json")
        selection(ms).save(tmp_path / name / "a.json")
        replace(wb.load(SAVED / "compile.json"), evidence="measured").save(
            tmp_path / name / "b.json"
        )
    done = cli("compare", tmp_path / "old", tmp_path / "new", "--max-regression", "5%", "--json")
    saved = json.loads(done.stdout)
    assert (done.returncode, saved["regressions"]) == (1, ["a · cpu · latency_ms"])
    assert "b · source · create_ms" in [pair["name"] for pair in saved["pairs"]]
    assert (
        cli("compare", tmp_path / "old", tmp_path / "new", "--max-regression", "25%").returncode
        == 0
    )


def test_what_cannot_be_compared_never_passes():
    with pytest.raises(wb.WorkbenchError, match="no metric in common"):
        wb.compare(SAVED / "select.json", SAVED / "copies.json", max_regression="5%")
    with pytest.raises(wb.WorkbenchError, match="Write 5%"):
        wb.compare(selection(), selection(), max_regression=5)


def on_machine(ms, one_core, all_cores, fastest=None, **changes):
    speed = {"speed": MachineSpeed(one_core, all_cores)}
    rounds = {"rounds": ((fastest, ms, ms),) * 9} if fastest else {}
    return selection(ms, environment=speed, **rounds, **changes)


@pytest.mark.parametrize(
    ("after", "machine", "gate"),
    [
        (on_machine(15, 7.5, 7.5), 1.5, "passed"),
        (on_machine(30, 7.5, 7.5), 1.5, "failed"),
        (on_machine(11.5, 5.1, 5.1), 1, "failed"),
        # A machine that is twice as fast would hide a model that is twice as slow.
        (on_machine(10, 2.5, 2.5), 1, "undecided"),
        # A load may explain this, or may not have reached the model.
        (on_machine(15, 5, 10), 1.5, "undecided"),
        # Beside a busy process the median grows far more than the fixed workload does.
        (on_machine(60, 5, 10, fastest=19), 2, "undecided"),
        (on_machine(180, 5, 10, fastest=57), 2, "failed"),
    ],
)
def test_a_slower_machine_is_told_from_a_slower_model(after, machine, gate):
    result = wb.compare(on_machine(10, 5, 5), after, max_regression="5%")
    assert (result.pairs[0].machine, result.gate) == (pytest.approx(machine, 0.03), gate)
    assert result.headline.startswith(f"The gate of 5% {gate.replace('un', 'could not be ')}.")
    assert ("machine-changed" in finding_ids(result)) == (
        after.environment.speed.all_cores_ms != 5.1
    )


@pytest.mark.parametrize("reach", [0.02, 0.9])
def test_an_equally_busy_machine_explains_nothing(reach):
    before = on_machine(1, 20, 110.8, reach=reach)
    after = on_machine(4.7, 20, 107.5, reach=reach)
    result = wb.compare(before, after, max_regression="5%")
    assert (result.pairs[0].verdict, result.pairs[0].machine) == ("slower", 1)
    assert result.gate == "failed"


def test_a_load_in_the_first_run_does_not_hide_a_slower_model():
    before = on_machine(4, 5, 10, fastest=1)
    after = on_machine(4, 5, 10, fastest=2)
    assert wb.compare(before, after, max_regression="5%").gate == "undecided"


@pytest.mark.parametrize(("ms", "gate"), [(1, "passed"), (100, "undecided")])
def test_only_short_calls_show_what_a_load_in_the_first_run_hid(ms, gate):
    before = on_machine(ms, 5, 40, fastest=ms)
    after = on_machine(1.01 * ms, 5, 20, fastest=ms)
    assert wb.compare(before, after, max_regression="10%").gate == gate


@pytest.mark.parametrize(("fastest", "gate"), [(0.55, "passed"), (0.93, "undecided")])
def test_equal_medians_under_load_pass_only_with_their_fastest_calls(fastest, gate):
    before = on_machine(0.9, 7, 15, fastest=0.52)
    after = on_machine(0.96, 7, 15, fastest=fastest)
    assert wb.compare(before, after, max_regression="50%").gate == gate


def test_a_disturbed_reading_of_the_workload_earns_no_credit():
    before = on_machine(0.9, 7, 15, fastest=0.52)
    speed = MachineSpeed(10, 21, readings=((7, 16), (10, 21), (11, 25)))
    after = selection(1.0, environment={"speed": speed}, rounds=((0.95, 1.0, 1.0),) * 9)
    assert wb.compare(before, after, max_regression="50%").gate == "undecided"


def test_a_loss_that_spares_the_fastest_calls_does_not_pass_under_load():
    before = on_machine(1, 7, 15, fastest=0.5)
    after = on_machine(3, 7, 15, fastest=0.5)
    assert wb.compare(before, after, max_regression="50%").gate == "undecided"


def recording(factor, all_cores):
    saved = wb.load(SAVED / "watch.json")
    sessions = [replace(s, run_ms=s.run_ms * factor, evidence="measured") for s in saved.sessions]
    return replace(
        saved,
        environment=replace(saved.environment, speed=MachineSpeed(5, all_cores)),
        sessions=tuple(sessions),
        wall_ms=saved.wall_ms * factor,
        inside_ms=saved.inside_ms * factor,
    )


@pytest.mark.parametrize(
    ("factor", "all_cores", "gate"),
    [(8, 15.7, "undecided"), (2, 15.7, "undecided"), (8, 5, "failed")],
)
def test_a_recording_under_load_is_undecided(factor, all_cores, gate):
    result = wb.compare(recording(1, 5), recording(factor, all_cores), max_regression="5%")
    assert result.gate == gate


def test_a_result_without_the_machines_speed_or_a_fingerprint_still_compares():
    result = wb.compare(selection(), on_machine(15, 7.5, 7.5), max_regression="5%")
    assert (result.pairs[0].machine, result.passed, result.outputs) == (None, False, "unknown")
    assert wb.compare(selection(), selection(), same_outputs=True).gate == "undecided"


@pytest.mark.parametrize("after", ["absent", "unavailable", "skipped"])
@pytest.mark.parametrize("gate", [{"max_regression": "5%"}, {"same_outputs": True}])
def test_a_lost_provider_fails_the_gate(after, gate):
    plain = selection()
    [cpu] = plain.candidates
    [cuda] = selection(label="cuda", provider="cuda").candidates
    left = []
    if after != "absent":
        left.append(replace(cuda, status=after, median_ms=None))
    before = replace(plain, candidates=(cpu, cuda))
    result = wb.compare(before, replace(plain, candidates=(cpu, *left)), **gate)
    assert result.regressions == ("select · cuda · latency_ms",) and result.passed is False
    assert "cuda ran before" in result.headline
    assert finding(result, "provider-lost").subject == "cuda"
    renamed = replace(plain, candidates=(cpu, replace(cuda, label="gpu")))
    assert not wb.compare(before, renamed, **gate).regressions


def test_a_profile_that_fell_back_to_the_cpu_fails_the_gate():
    saved = wb.load(SAVED / "profile.json")
    runs = (replace(saved, provider=name) for name in ("cuda", "cpu"))
    assert wb.compare(*runs, max_regression="5%").passed is False


def test_new_findings_and_other_options_are_listed_as_causes():
    old = Finding("old", "info", "1 ms", "-")
    new = Finding("new", "warning", "Seen.", "Fix it.")
    options = {"session_options": {"intra_op_num_threads": 1}, "options": {"use_arena": "0"}}
    after = selection(20, fixed_shapes=True, **options)
    after = replace(after, findings=(replace(old, message="2 ms"), new))
    result = wb.compare(replace(selection(), findings=(old,)), after)
    assert result.new_findings == (new,) and "busy machine" not in result.headline
    assert {change.what: change.after for change in result.option_changes} == {
        "intra_op_num_threads": "1",
        "cpu.use_arena": "0",
        "fixed shapes": "on",
    }
    assert finding_ids(result) == {"options-changed", "new-findings"}


def test_a_finding_is_not_new_because_an_older_release_saved_no_data():
    saved = Finding("emulated", "info", "a is emulated.", "-")
    again = replace(saved, subject="a", data={"count": 1})
    added = Finding("emulated", "info", "b is emulated.", "-", subject="b")
    before = replace(selection(), findings=(saved,))
    after = replace(selection(), findings=(again, added))
    assert wb.compare(before, after).new_findings == (added,)
