"""The same contract on every hardware provider that this machine has: pytest -m gpu"""

import functools

import pytest
from support import finding_ids

import workbench as wb

pytestmark = pytest.mark.gpu
BUDGET = {"budget": 3}


@functools.cache
def on_hardware():
    return {each.provider for each in wb.providers().providers if each.evidence == "measured"}


@pytest.fixture(params=["cuda", "tensorrt", "tensorrt-rtx", "directml", "webgpu"])
def name(request):
    if request.param not in on_hardware():
        pytest.skip(f"{request.param} does not run on hardware here")
    return request.param


def test_it_runs_the_model_rightly_and_is_timed(name):
    result = wb.select(require=name, max_cpu_nodes=0, **BUDGET)
    each = result.candidate(name)
    assert result.passed and each.agreement.verdict == "match"
    assert each.ci_ms[0] <= each.median_ms <= each.ci_ms[1]


def test_resident_tensors_cross_once(name):
    result = wb.copies(provider=name, feed={"refined": "image"}, steps=10, **BUDGET)
    resident = result.strategy("resident")
    assert (resident.h2d_bytes, resident.d2h_bytes, resident.matches_reference) == (
        32768,
        16384,
        True,
    )


def test_every_strategy_that_applies_draws_the_same_digits(name):
    result = wb.copies("sample:diffusion", name, **BUDGET)
    assert all(each.matches_reference for each in result.strategies)
    assert result.strategy("resident").total_bytes == result.least_bytes
    assert name != "cuda" or not result.not_applicable


def test_it_compiles_or_says_that_it_does_not(name, own_cache):
    result = wb.compile(provider=name, **BUDGET)
    assert bool(result.ep_context_nodes) != ("compiles-nothing" in finding_ids(result))


def test_its_trace_warns_of_launch_times(name):
    assert "host-side-times" in finding_ids(wb.profile(provider=name, **BUDGET))
