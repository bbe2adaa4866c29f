"""The tutorial runs as it is written, and the output that it shows is still true."""

import importlib.util
import re

import pytest
from support import ROOT

DOCS = ROOT / "docs"
PAGE = (DOCS / "tutorial.md").read_text("utf-8")
BUDGETS = {"select": "1", "profile": "1", "tune": "8"}

pytestmark = [pytest.mark.network, pytest.mark.openvino]


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """By command or script: what the page shows, what it printed now, and its result."""
    spec = importlib.util.spec_from_file_location("examples", ROOT / "tools" / "examples.py")
    examples = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(examples)
    shell = examples.Shell(tmp_path_factory.mktemp("tutorial"), PAGE)
    done = {}
    for example in examples.examples_of(PAGE):
        name = example.words[1]
        budget = ["--budget", BUDGETS[name]] if name in BUDGETS else []
        output, result = shell.run([*example.words, *budget])
        done[name] = example.shown, examples.shortened(output, example), result
    return done


def rows(output):
    """The first table, as lists of cells."""
    body = re.search(r"^ ─+\n((?:.+\n)+)", output, re.MULTILINE)[1]
    return [re.split(r" {2,}", line.strip()) for line in body.splitlines() if line[1] != " "]


def test_inspect_describes_the_model_as_shown(steps):
    shown, printed, _ = steps["inspect"]
    assert printed.splitlines()[0] == shown.splitlines()[0]
    assert rows(printed) == rows(shown) and len(rows(shown)) == 4


def test_both_providers_run_the_model_and_match_on_every_sentence(steps):
    shown, _, result = steps["select"]
    assert (result.inputs_supplied, result.inputs_checked) == (64, 64)
    assert {row.provider: row.status for row in result.candidates} == {
        "cpu": "ok",
        "openvino": "ok",
    }
    assert {row[0] for row in rows(shown) if {"ok", "match"} <= {*row}} == {"cpu", "openvino"}


def test_matmul_takes_most_of_the_time(steps):
    shown, printed, _ = steps["profile"]
    assert rows(printed)[0][:3] == rows(shown)[0][:3]
    assert rows(shown)[0][0] == "MatMul"


def test_the_recipe_keeps_the_metric(steps):
    shown, _, result = steps["tune"]
    assert result.inputs_checked == 64
    assert result.agreement.metric >= result.agreement.reference_metric - 0.01
    assert f"{result.agreement.reference_metric:.3f}" in shown


def test_the_deployed_program_finds_the_documents_shown(steps):
    shown, printed, _ = steps["search.py"]
    assert printed == shown and len({line.split("->")[1] for line in shown.splitlines()}) == 3
    assert "workbench" not in re.search(r'title="search.py"(.*?)```', PAGE, re.DOTALL)[1]


def test_the_pictures_are_views_of_these_results(steps):
    pictures = re.findall(r"plot=(\S+):tutorial-(\w+)\.png", PAGE)
    assert len(pictures) == 3
    for view, name in pictures:
        assert steps[name][2].plot(view).data
