"""One contract for every result that has times: parts add up, and ratios match their times.

The times are skewed, drift and have outliers, so that means, medians and paired ratios all differ.
"""

import itertools
import json
import re

import numpy as np
import pytest
from pytest import approx
from support import ROOT, dense_model, finding, write_model
from trace_files import runs_of

import workbench as wb
from workbench.batch.sweep.result import Cell, Sweep
from workbench.commands.compile import starts
from workbench.commands.compile.result import Start
from workbench.commands.profile import run as profiling
from workbench.commands.tune.runner import LiveRecipe
from workbench.commands.tune.search import SearchStep
from workbench.commands.tune.steps import SearchSteps
from workbench.measure import benchmark, yardstick
from workbench.measure.interleave import Interleaved
from workbench.measure.runner import Runner
from workbench.results.saved import KINDS
from workbench.traces.formats.recognition import read_events

# A report only quotes the headlines of other results.
WITHOUT_TIMES = {"cache", "diverge", "doctor", "explain", "footprint", "inspect", "providers"}
WITHOUT_TIMES |= {"report", "selftest"}
SHOWN = 0.015  # Text has three digits.
MS = {"s": 1000, "ms": 1, "µs": 0.001}


class Noise:
    def __init__(self):
        self.random = np.random.default_rng(7)
        self.ticks = itertools.count()
        self.paces = {}

    def __call__(self, *shape):
        drift = 1.6 + np.sin(next(self.ticks) / 9)
        outliers = np.where(self.random.random(shape) < 0.06, 25, 1)
        return (
            drift * self.random.lognormal(0, 0.3) * self.random.lognormal(0, 0.5, shape) * outliers
        )

    def pace(self, who):
        """Each candidate has its own."""
        return self.paces.setdefault(who, 9 / 1.7 ** len(self.paces))

    def trace(self, file, sizes=(1,), conv=900):
        runs = []
        for size in itertools.islice(itertools.cycle(sizes), 61):
            shape = {"input_type_shape": [{"float": [size]}]}
            times = zip(("Conv", "Relu", "Add"), self(3) * size * (conv, 60, 200), strict=True)
            runs.append([(op.lower(), round(us), {"operator": op, **shape}) for op, us in times])
        file.write_text(json.dumps(runs_of(runs)))
        return file


@pytest.fixture
def noise(monkeypatch, own_cache):
    made = Noise()
    really_time = Runner.time

    def time(runner, *_):
        really_time(runner, 0, 1)
        runner.turns[-1] = made.pace(runner) * made(5, runner.mix_size)
        return runner.turns[-1].mean(axis=1).tolist()

    def start(_, loader, __):
        return Start(*(made(5) * (20, 90, 2, 40 * made.pace(loader.model), 5)).tolist())

    monkeypatch.setattr(Runner, "time", time)
    monkeypatch.setattr(Runner, "rest", lambda _: None)
    monkeypatch.setattr(starts, "_start", start)
    monkeypatch.setattr(benchmark, "TURN_SECONDS", 0)
    monkeypatch.setattr(yardstick, "reading", lambda: (5.0, 5.0))
    monkeypatch.setattr(
        Interleaved,
        "limit",
        lambda t, _, most, *__: "rounds" if t.rounds >= min(most, 11) else None,
    )
    return made


def times_in(text):
    times = re.findall(r"([\d,.]+) (s|ms|µs)\b", text)
    return [float(amount.replace(",", "")) * MS[unit] for amount, unit in times]


def ratios_in(text):
    return [float(ratio) for ratio in re.findall(r"(\d[\d.]*)×", text)]


def selection(folder, **settings):
    return wb.select(dense_model(folder / "m.onnx"), "cpu", **settings)


def profile(folder, noise):
    events = read_events(noise.trace(folder / "t.json", (1, 9, 9)))
    model = write_model(folder / "m.onnx", "g (float[n] x) => (float[n] y) { y = Relu(x) }")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(profiling, "read_events", lambda _: events)
        return wb.profile(model, "cpu", inputs=[{"x": np.ones(n, "f")} for n in (1, 9, 9)])


def adds_up(trace):
    whole_us = times_in(trace.headline)[0] * 1000
    for grouping in ("operator", "node", "provider", "shape", "module"):
        rows = trace.by(grouping).rows
        assert sum(row["self time per run (µs)"] for row in rows) == approx(whole_us, SHOWN)
        for row in rows:
            assert row["% of node time"] == approx(
                100 * row["self time per run (µs)"] / whole_us, SHOWN
            )
    assert times_in(finding(trace, "costliest-operator").message)[0] * 1000 < whole_us


def check_select(folder, noise):
    other = dense_model(folder / "other.onnx")
    result = selection(folder, others=[other], max_regression="5%", budget=0.01)
    (first, second) = result.candidates
    (best, worst) = result.timed
    assert second.against_first.ratio == approx(second.median_ms / first.median_ms)
    assert worst.against_fastest.ratio == approx(worst.median_ms / best.median_ms)
    shown = [approx(best.median_ms, SHOWN), approx(worst.median_ms, SHOWN)]
    assert times_in(result.headline) == (shown[:1] if result.winner else shown)
    assert all(c.ci_ms[0] <= c.median_ms <= c.ci_ms[1] for c in result.candidates)


def check_prepare(folder, noise):
    first, *others = wb.prepare(
        dense_model(folder / "m.onnx"), opset=18, fp16=True, out=folder / "out"
    ).steps
    assert others
    for step in others:
        assert step.against_first.ratio == approx(step.median_ms / first.median_ms)


def check_compile(folder, noise):
    result = wb.compile(dense_model(folder / "m.onnx"), "cpu")
    source, *others = result.variants
    for variant in result.variants:
        assert sum(phase.ms for phase in variant.phases) == approx(variant.first_result_ms)
        assert sum(phase.ms for phase in variant.phases[3:-1]) == approx(variant.create_ms)
    lengths = zip(*(series.x for series in result.plot("phases").data[:5]), strict=True)
    assert list(map(sum, lengths)) == [approx(v.first_result_ms, SHOWN) for v in result.variants]
    assert others
    for variant in others:
        assert variant.create_ratio.ratio == approx(variant.create_ms / source.create_ms)
        assert variant.first_result_ratio.ratio == approx(
            variant.first_result_ms / source.first_result_ms
        )


def check_copies(folder, noise):
    result = wb.copies(dense_model(folder / "m.onnx"), "cpu", feed="y=x", steps=2)
    plain = result.strategy("run")
    assert len(result.strategies) > 1
    for strategy in result.strategies:
        assert strategy.against_run.ratio == approx(strategy.total_ms / plain.total_ms)
        assert result.saving(strategy.name).measured_ms == approx(
            plain.total_ms - strategy.total_ms
        )
        assert sum(row.ms for row in strategy.transfers) == approx(strategy.copy_ms)


def check_tune(folder, noise):
    def read(live):
        ms = (1 if live.configuration.steps else 20) * noise(5)
        live.readings.append({"input_ms": ms.mean(), "cpu_ms": ms.mean(), "calls_ms": ms.tolist()})
        return live.readings[-1]

    def stage(best):
        yield SearchStep("a step", best.changed)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LiveRecipe, "read", read)
        patch.setattr(SearchSteps, "stages", [stage])
        result = wb.tune(dense_model(folder / "m.onnx"), "cpu", out=folder / "out")
    ours, theirs = map(
        float, re.search(r"([\d.]+) ms per run instead of ([\d.]+) ms", result.headline).groups()
    )
    assert ratios_in(result.headline) == [approx(theirs / ours, SHOWN)]
    before, after = result.tables["Before and after"].rows
    assert result.speedup == approx(before["latency (ms)"] / after["latency (ms)"])
    assert result.speedup == approx(theirs / ours, SHOWN)


def check_trace(folder, noise):
    adds_up(wb.read_trace(noise.trace(folder / "one.json")))
    adds_up(wb.read_trace(noise.trace(folder / "mix.json", (1, 1, 30))))


def check_profile(folder, noise):
    result = profile(folder, noise)
    adds_up(result)
    message = finding(result, "profiler-distortion").message
    assert ratios_in(message) == [approx(result.typical_us / 1000 / result.unprofiled_ms, SHOWN)]
    assert times_in(result.headline)[1] == approx(result.measurements()[0].value, SHOWN)


def check_trace_difference(folder, noise):
    files = (noise.trace(folder / f"{conv}.json", (1, 1, 30), conv) for conv in (900, 5000))
    result = wb.read_trace(*files)
    for parts, side in itertools.product(
        (result.nodes, result.operators), ("before_us", "after_us")
    ):
        assert sum(getattr(part, side) for part in parts) == approx(getattr(result.run, side))
    before, after = times_in(result.headline)[:2]
    assert ratios_in(result.headline) == [approx(after / before, SHOWN)]


def check_compare(folder, noise):
    after = selection(folder)
    before = selection(folder)
    [row] = wb.compare(before, after).rows()
    assert row["before"] == before.candidates[0].median_ms
    assert row["after"] / row["before"] == approx(row["after ÷ before"])
    parts = row["from the machine's speed (×)"] * row["from all else (×)"]
    assert parts == approx(row["after ÷ before"])


def check_watch(folder, noise):
    result = wb.load(ROOT / "tests" / "saved" / "format-1" / "watch.json")
    *models, outside = result.rows()
    assert sum(row["% of the time"] for row in (*models, outside)) == approx(100)
    assert sum(
        row["session creation (ms)"] + row["time in calls (ms)"] for row in models
    ) == approx(result.inside_ms)
    assert times_in(result.headline) == [approx(result.wall_ms, SHOWN)]
    assert all(
        sum(s.run_ms for s in session.shapes) == approx(session.run_ms)
        for session in result.sessions
    )


def check_sweep(folder, noise):
    results = selection(folder), profile(folder, noise)
    cells = tuple(
        Cell(id=r.kind, notebook=r.kind, model="m", answer=r.headline, figures=(*r.measurements(),))
        for r in results
    )
    about = {"name": "", "index": "", "on_every_machine": False, "reused": 0}
    result = Sweep(environment=results[0].environment, cells=cells, **about)
    [dots] = result.plot().data
    for row, tidy, drawn in zip(result.rows(), result.tidy_rows(), dots.x, strict=True):
        assert float(row["latency (ms)"].split()[-1]) == approx(drawn, SHOWN)
        assert tidy["value"] == drawn and approx(drawn, SHOWN) in times_in(row["answer"])


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - WITHOUT_TIMES))
@pytest.mark.slow
def test_the_numbers_of_a_result_agree(kind, tmp_path, noise):
    check = globals().get(f"check_{kind.replace('-', '_')}")
    assert check, f"Write a check for {kind}, or list it in WITHOUT_TIMES."
    check(tmp_path, noise)


@pytest.mark.parametrize("kind", sorted(WITHOUT_TIMES))
def test_the_other_kinds_have_no_times(kind):
    saved = wb.load(ROOT / "tests" / "saved" / "format-1" / f"{kind}.json")
    assert not re.search(r'_(ms|us)":', saved.to_json().decode())
