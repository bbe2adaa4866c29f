"""A whole report tells one story: one number for each fact, one voice, and remedies that run."""

import html
import re
import shlex
import sys
from pathlib import Path

import pytest
from support import ROOT

import workbench as wb
from workbench.results.text import duration
from workbench.spelling import command_index, split_flags

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("story")


@pytest.fixture(scope="module")
def sample(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return wb.report(providers="cpu", out="sample report", budget=10)


@pytest.fixture(scope="module")
def program(folder):
    script = ROOT / "data" / "examples" / "search_service.py"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        wb.watch([sys.executable, script], out="rec")
        return wb.report("rec", out="program", lessons="01,04,06,09", budget=5)


def bars(plot, series=0):
    return [value for value in plot.data[series].x if value]


def test_every_headline_table_and_plot_has_the_same_times(sample, folder):
    names = [lesson.name for lesson in sample.lessons[1:7]]
    selection, compilation, copies, profile, prepared, tuning = (
        wb.load(folder / "sample report" / f"{name}.json") for name in names
    )
    before_ms = selection.candidate("cpu").median_ms
    after_ms = before_ms / tuning.speedup
    assert copies.steps == 3  # A loop is another fact.

    befores = [
        selection.rows()[0]["median (ms)"],
        profile.unprofiled_ms,
        profile.limit.least_ms / profile.limit.share,
        prepared.step("original").median_ms,
        bars(prepared.plot("trade-offs"), series=1)[0],
        tuning.rows()[0][tuning.unit],
        tuning.tables["Before and after"].rows[0]["latency (ms)"],
        bars(tuning.plot("trade-offs"))[0],
    ]
    assert befores == pytest.approx([before_ms] * len(befores))
    for text in (selection.headline, profile.headline, tuning.headline, sample.summary.detail):
        assert duration(before_ms) in text

    last_adopted = [attempt for attempt in tuning.attempts if attempt.outcome == "adopted"][-1]
    afters = [
        last_adopted.cost,
        last_adopted.latency_ms,
        tuning.rows()[-1][tuning.unit],
        tuning.tables["Before and after"].rows[1]["latency (ms)"],
        bars(tuning.plot("steps"))[-1] / 100 * before_ms,
    ]
    assert afters == pytest.approx([after_ms] * len(afters))
    [constant] = [attempt for attempt in tuning.attempts if attempt.name == "constant weights"]
    assert prepared.step("constant weights").median_ms == pytest.approx(constant.cost)

    latency, _, start, *_ = sample.summary.changes
    assert (latency.before, latency.after) == (duration(before_ms), duration(after_ms))
    assert start.before == duration(compilation.variant("source").first_result_ms)


def test_the_sample_gains_without_loss_and_without_a_warning_about_it(sample):
    summary = sample.summary
    assert summary.verdict == "faster" and "constant weights" in summary.advice
    assert "weights among its inputs" in summary.actions[0].reason
    assert summary.changes[-1].after == "outputs match"
    problems = {finding.id for finding in sample.findings if finding.severity != "info"}
    assert problems <= {"machine-busy"}  # That one is about the machine, which runs other tests.
    assert "08_compare_runs" not in [lesson.name for lesson in sample.lessons]


def test_a_programs_fault_is_what_the_box_says(program):
    summary = program.summary
    assert summary.verdict == "faster" and not program.failed
    tuned = wb.load(Path(program.index).with_name("06_tune_and_ship.json")).program
    recorded_ms = tuned.before.wall_ms + tuned.recorder_ms
    assert duration(recorded_ms) in summary.program
    assert f"without the {duration(tuned.recorder_ms)} that recording took" in summary.detail
    assert "was created 67 times" in summary.actions[0].reason
    assert "session-recreated" not in [f.id for f in program.findings if f.severity != "info"]


def code_on_the_index(index):
    before_sections = index.read_text("utf-8").partition("<main")[2].partition("<section")[0]
    return {html.unescape(code) for code in re.findall("<code>(.*?)</code>", before_sections)}


@pytest.mark.skipif(sys.platform == "win32", reason="splits commands as a POSIX shell does")
@pytest.mark.parametrize("name", ["sample report", "program"])
def test_every_command_on_the_index_runs_as_it_is_written(name, sample, program, folder, cli):
    codes = code_on_the_index(folder / name / "index.html")
    for code in codes:
        assert split_flags(code).keys() <= command_index()["report"].flags.keys(), code
    commands = sorted(code for code in codes if code.startswith("workbench "))
    assert commands
    for number, command in enumerate(commands):
        words = shlex.split(command)[1:]
        # Only to keep this quick, and to leave the report that is being read as it is.
        flags = command_index()[words[0]].flags
        if "--budget" in flags:
            words += ["--budget", "0.2"]
        if words[0] in ("report", "tune"):
            words += ["--out", f"{name} {number}"]
        if words[0] == "report":
            words += ["--lesson", "00"]
        done = cli(*words, cwd=folder)
        assert done.returncode == 0, (command, done.stderr)
