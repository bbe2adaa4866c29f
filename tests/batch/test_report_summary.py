"""What the report recommends, from saved results."""

import io

import pytest
from msgspec.structs import replace
from rich.console import Console
from saved_results import compiled, prepared, saved, summarized, tuned

import workbench as wb
from workbench.batch.report.result import Report
from workbench.commands.doctor.result import Driver
from workbench.commands.tune.result import Attempt
from workbench.commands.watch.model_files import folder_name
from workbench.measure.limit.records import Limit
from workbench.results.records import Finding


def test_actions_are_ranked_by_gain_and_the_table_divides(tmp_path):
    report = summarized({"compile": compiled(1.5), "tune": tuned(2)}, tmp_path)
    assert [action.section for action in report.summary.actions] == ["tune", "compile"]
    rows = {row.pop("metric"): [*row.values()] for row in report.tables["Before and after"].rows}
    assert rows["Latency"] == ["8.00 ms", "4.00 ms", "2.00× as fast"]
    assert rows["Throughput"] == ["125 inputs/s", "250 inputs/s", "2.00× as fast"]
    assert rows["Model size"][1:] == ["not measured", ""] and len(rows) == 6
    assert any("no spinning" in text for text in report.summary.untried)
    assert isinstance(wb.load(report.save(tmp_path / "report.json")), Report)


@pytest.mark.parametrize(
    "result",
    [
        lambda: compiled(5, evidence="emulated"),
        lambda: prepared(),
        lambda: prepared(inputs_supplied=8),
        lambda: prepared(inputs_supplied=8, evidence="emulated"),
        lambda: saved("copies"),
    ],
)
def test_an_emulated_or_unverified_gain_is_no_action(tmp_path, result):
    undecided = tuned(1.2, verdict="inconclusive", steps=())
    summary = summarized({"tune": undecided, "other": result()}, tmp_path).summary
    assert (summary.verdict, summary.actions) == ("inconclusive", ())


@pytest.mark.parametrize(("limit", "count"), [(0.99, 1), (0.999, 0)])
def test_a_lossy_model_is_an_action_only_within_the_stated_limit(tmp_path, limit, count):
    summary = summarized(
        {"prepare": prepared(), "tune": tuned(1, steps=())}, tmp_path, min_cosine=limit
    )
    assert len(summary.summary.actions) == count


def test_for_a_program_a_small_gain_on_its_main_model_comes_first(tmp_path):
    recording = saved("watch")
    sessions = tuple(
        replace(recording.sessions[0], name=name, run_ms=ms, create_ms=0, runs=9)
        for name, ms in (("main.onnx", 800), ("side.onnx", 100))
    )
    recording = replace(recording, sessions=sessions, wall_ms=1000, inside_ms=900)
    main, side = (folder_name(session.name) for session in sessions)
    results = {f"{side}/tune": tuned(10), f"{main}/tune": tuned(2)}
    for part in (main, side):
        (tmp_path / part / "recipe").mkdir(parents=True)
        (tmp_path / part / "recipe" / "recipe.py").touch()
    actions = summarized(results, tmp_path, recording=recording).summary.actions
    assert [action.speedup for action in actions] == pytest.approx([1000 / 600, 1000 / 910])
    assert [action.recipe for action in actions] == [f"{p}/recipe/recipe.py" for p in (main, side)]


@pytest.mark.parametrize(
    ("driver", "providers", "is_shown"),
    [(None, (), False), (None, ("cpu",), False), (None, ("cuda",), True), (Driver(None), (), True)],
)
def test_advice_on_nvidia_needs_its_gpu_or_a_request(tmp_path, driver, providers, is_shown):
    advice = Finding("no-driver", "warning", "There is no NVIDIA driver.", "Install it.")
    doctor = replace(saved("doctor"), driver=driver, findings=(advice,))
    report = summarized({"doctor": doctor}, tmp_path, providers=providers)
    assert (advice in report.findings) == ("NVIDIA" in report.lessons[0].answer) == is_shown


@pytest.mark.parametrize(
    ("kind", "finding_id", "about", "is_shown"),
    [
        ("doctor", "gpu-providers-unused", {"data": {"providers": ["cuda", "tensorrt"]}}, False),
        ("doctor", "missing-libraries", {"subject": "tensorrt"}, False),
        ("doctor", "missing-libraries", {"subject": "openvino"}, True),
        ("doctor", "broken-install", {}, True),
        ("select", "provider-unavailable", {"data": {"provider": "cuda"}}, False),
        ("footprint", "external-libraries", {"data": {"libraries": ["libcudnn.so.9"]}}, False),
        ("footprint", "external-libraries", {"data": {"libraries": ["libtbb.so.12"]}}, True),
    ],
)
def test_advice_on_nvidia_is_not_known_by_its_wording(tmp_path, kind, finding_id, about, is_shown):
    advice = Finding(finding_id, "warning", "It may mention CUDA.", "Fix it.", **about)
    report = summarized({kind: replace(saved(kind), findings=(advice,))}, tmp_path)
    assert (advice in report.findings) == is_shown


def test_each_finding_appears_once_and_no_error_is_lost(tmp_path):
    def saying(kind, text):
        findings = (
            Finding("a", "warning", text, "Fix it."),
            Finding("b", "error", text, "Fix it."),
        )
        return replace(saved(kind), findings=findings)

    results = {"select": saying("select", "One."), "profile": saying("profile", "Two.")}
    shown = [(finding.id, finding.message) for finding in summarized(results, tmp_path).findings]
    assert shown == [("b", "One. Two."), ("a", "One.")]


@pytest.mark.parametrize("width", [60, 140])
def test_in_a_terminal_it_ends_with_at_most_30_lines(tmp_path, width):
    many = tuple(Finding(f"id{n}", "warning", "A long message. " * 9, "Fix it.") for n in range(40))
    report = summarized({"tune": tuned(2, findings=many)}, tmp_path)
    text = io.StringIO()
    Console(file=text, width=width).print(report, crop=False)
    lines = text.getvalue().splitlines()
    assert len(lines) <= 30 and lines[-1].endswith(report.index) and "1 thread" in lines[1]


def test_with_no_gain_it_says_keep_it_and_how_near_the_limit_is(tmp_path):
    limit = Limit(
        operations=1,
        bytes=1,
        least_ms=6.4,
        share=0.8,
        bound="arithmetic",
        counted_share=1,
        operations_per_second={},
        bytes_per_second=1,
    )
    close_call = tuned(1, steps=(), verdict="inconclusive", untried=(), findings=())
    results = {"profile": replace(saved("profile"), limit=limit, findings=()), "tune": close_call}
    summary = summarized(results, tmp_path).summary
    assert (summary.verdict, summary.advice) == ("keep-defaults", "Keep the model as it is.")
    assert "80% of this machine's limit" in summary.limit and "1.25×" in summary.limit


@pytest.mark.parametrize(("providers", "is_shown"), [((), False), (("qnn",), True)])
def test_an_emulator_is_spoken_of_only_if_it_was_named(tmp_path, providers, is_shown):
    advice = Finding("needs-fixed-shapes", "warning", "qnn needs fixed sizes.", "Fix them.", "qnn")
    emulated = replace(compiled(5, evidence="emulated"), provider="qnn")
    results = {"compile": emulated, "tune": tuned(2, findings=(advice,))}
    report = summarized(results, tmp_path, providers=providers)
    assert (advice in report.findings) == (not report.lessons[0].is_aside) == is_shown


@pytest.mark.parametrize(
    ("outcome", "remedy"),
    [
        ("adopted", "“fused” removes this"),
        ("worse", "showed no gain"),
        ("wrong", "changed the outputs"),
    ],
)
def test_no_warning_recommends_what_tuning_has_tried(tmp_path, outcome, remedy):
    advice = Finding("missed-fusions", "warning", "Nodes could be fused.", "Fuse them.")
    attempt = Attempt(name="fused", outcome=outcome, cures=("missed-fusions",))
    tuning = tuned(2, attempts=(attempt,), findings=())
    results = {"profile": replace(saved("profile"), findings=(advice,)), "tune": tuning}
    [shown] = summarized(results, tmp_path).findings
    assert shown.severity == "info" and remedy in shown.remedy


def watched_with(finding):
    recording = saved("watch")
    session = replace(recording.sessions[0], name="m.onnx", run_ms=800, create_ms=0, runs=9)
    return replace(recording, sessions=(session,), wall_ms=1000, inside_ms=800, findings=(finding,))


def test_a_fault_that_only_the_user_can_remove_is_an_action(tmp_path):
    data = {"run_ms": 800, "new_tokens": 10, "repeated_tokens": 30}
    fault = Finding("kv-cache-unused", "warning", "No cache.", "Pass it on.", "m.onnx", data)
    recording = watched_with(fault)
    report = summarized({"watch": recording}, tmp_path, recording=recording)
    [action] = report.summary.actions
    assert action.speedup == pytest.approx(1000 / 400) and action.is_estimate
    assert report.summary.remarks == ["No cache.", "Pass it on."]
    assert [finding.severity for finding in report.findings] == ["info"]


def test_a_silent_fallback_comes_before_any_gain(tmp_path):
    fault = Finding("silent-fallback", "warning", "It ran on cpu.", "Install cuDNN.", "m.onnx")
    recording = watched_with(fault)
    results = {"watch": recording, f"{folder_name('m.onnx')}/tune": tuned(2)}
    summary = summarized(results, tmp_path, recording=recording).summary
    assert (summary.verdict, summary.detail) == ("fix", "It ran on cpu. Install cuDNN.")
    assert len(summary.other_actions) == 1


@pytest.mark.parametrize(("start_up_gain", "is_aside"), [(2, True), (1, False)])
def test_a_search_that_found_nothing_is_not_shown_below_other_advice(
    tmp_path, start_up_gain, is_aside
):
    nothing = tuned(1, steps=(), verdict="keep-defaults", untried=(), findings=(), gate=None)
    report = summarized({"compile": compiled(start_up_gain), "tune": nothing}, tmp_path)
    assert report.summary.verdict == ("faster" if is_aside else "keep-defaults")
    assert report.lessons[-1].is_aside is is_aside
