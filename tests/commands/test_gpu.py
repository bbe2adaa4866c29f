"""The contract of `selftest`, on every GPU provider that this machine has: pytest -m gpu"""

import functools

import pytest

import workbench as wb
from workbench.commands.selftest.checks import CHECKS

pytestmark = pytest.mark.gpu


@functools.cache
def on_hardware():
    return {each.provider for each in wb.providers().providers if each.evidence == "measured"}


@pytest.fixture(params=["cuda", "tensorrt", "tensorrt-rtx", "directml", "migraphx", "webgpu"])
def name(request):
    if request.param not in on_hardware():
        pytest.skip(f"{request.param} does not run on hardware here")
    return request.param


@pytest.mark.parametrize("check", CHECKS)
def test_the_contract(name, check, tmp_path):
    result = wb.selftest(name, checks=check, out=tmp_path / "selftest.json")
    last = result.checks[-1]
    assert result.passed, f"{result!r}\n{last.log}"
    if last.status == "skipped":
        pytest.skip(last.detail)


def test_every_strategy_that_applies_draws_the_same_digits(name):
    result = wb.copies("sample:diffusion", name, budget=3)
    assert all(each.matches_reference for each in result.strategies)
    assert result.strategy("resident").total_bytes == result.least_bytes
    assert name != "cuda" or not result.not_applicable
