"""Whatever `profile` gives or saves, the next step accepts."""

import pytest
from msgspec.structs import replace

import workbench as wb


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiles")
    profile = wb.profile("sample:encoder", "cpu", budget=0.3, out=folder / "raw.json")
    # Steady times, so that the test does not depend on the machine.
    runs = profile.steady_count
    nodes = [replace(node, self_us=50 * runs, spread_us=(49, 50, 51)) for node in profile.nodes]
    before = replace(profile, nodes=tuple(nodes))
    slow = replace(nodes[3], self_us=500 * runs, spread_us=(490, 500, 510))
    after = replace(profile, nodes=(*nodes[:3], slow, *nodes[4:]))
    return before, after, folder


@pytest.mark.parametrize("is_saved", [False, True])
def test_two_profiles_compare_node_by_node(profiled, is_saved, tmp_path):
    before, after, _ = profiled
    sides = [before, after]
    if is_saved:
        sides = [before.save(tmp_path / "a.json"), after.save(tmp_path / "b.json")]
    comparison = wb.compare(*sides)
    for difference in (wb.read_trace(*sides), comparison.by_node):
        [slower] = difference.slower
        assert (slower.before_us, slower.after_us) == (50, 500)
        assert difference.run.before_us == pytest.approx(before.typical_us)
        assert slower.name in after.find(slower.name).frame.index
    assert comparison.tables["By node"].rows[0]["node"] == slower.name
    assert comparison.plot("nodes").data and slower.name in comparison.headline
    assert wb.load(comparison.save(tmp_path / "c.json")) == comparison


def test_compare_takes_raw_traces_and_their_gate_is_undecided(profiled):
    raw = profiled[2] / "raw.json"
    comparison = wb.compare(raw, raw, max_regression="5%")
    assert comparison.gate == "undecided" and comparison.views[0] == "nodes"
    assert len(comparison.rows()) == len(profiled[0].nodes)


def test_a_saved_profile_is_read_as_a_trace(profiled, tmp_path):
    saved = profiled[0].save(tmp_path / "a.json")
    assert wb.read_trace(saved, html=tmp_path / "a.html").nodes == profiled[0].nodes
    assert "iframe" in (tmp_path / "a.html").read_text("utf-8")
    with pytest.raises(wb.WorkbenchError, match="needs the raw trace"):
        wb.read_trace(saved, perfetto=tmp_path / "b.json")


@pytest.mark.parametrize("words", ["1x16x48", "[1, 16, 48]", "1×16×48", "CPUExecutionProvider"])
def test_a_search_takes_shapes_and_providers_as_people_write_them(profiled, words):
    assert profiled[0].find(words).rows and not profiled[0].find("1x16x49").rows


def test_a_real_change_in_a_tiny_node_is_not_called_noise(profiled):
    before, after, _ = profiled
    long_runs = tuple(replace(run, duration_us=10**6) for run in before.run_times)
    difference = wb.read_trace(*(replace(side, run_times=long_runs) for side in (before, after)))
    assert difference.rows()[0]["verdict"] == "too little of a run to matter"
