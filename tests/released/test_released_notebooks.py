"""Users keep the copies that `lab` gave them, so every cell of those must still run."""

import shutil

import pytest
from support import QUICK, ROOT

import workbench as wb

COPIES = ROOT / "tests" / "saved" / "lab-folder"
# With the CPU alone, these notebooks have nothing to measure.
NEEDS = {"01": "webgpu", "02": "qnn", "03": "webgpu"}


def pytest_generate_tests(metafunc):
    cases = []
    for file in sorted(COPIES.glob("*.ipynb")):
        need = NEEDS.get(file.name[:2])
        marks = [pytest.mark.slow, *([getattr(pytest.mark, need)] if need else [])]
        cases.append(pytest.param(file.stem, need or "cpu", marks=marks, id=file.stem))
    metafunc.parametrize(("name", "provider"), cases)


def test_a_released_notebook_runs(name, provider, tmp_path, own_cache):
    copies, out = shutil.copytree(COPIES, tmp_path / "copies"), tmp_path / "out"
    report = wb.report(
        providers=provider, notebooks=copies, lessons=name, teaching=True, out=out, **QUICK
    )
    assert [(each.status, each.error) for each in report.lessons] == [("ok", "")]
    assert wb.load(out / f"{name}.json").headline
