"""Today's package offers all that the docs and notebooks of the release at fddbfb2 show.

It may offer more. surface.json is what tools/make_surface.py recorded of that release.
"""

import ast
import json
from pathlib import Path

import pytest
import surface
from support import ROOT

import workbench as wb
from workbench.cli.commands import make_app

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text("utf-8"))
# Each has its upgrade step in CHANGELOG.md.
CHANGED_ON_PURPOSE = {"report: model = 'sample:refiner'"}


def each_released(section):
    return pytest.mark.parametrize("name", RELEASED[section])


def assert_nothing_lost(released, today):
    """Both map an owner to a list of facts about it."""
    lost = []
    for owner, facts in released.items():
        lost += [f"{owner}: {fact}" for fact in facts if fact not in today.get(owner, ())]
    assert set(lost) <= CHANGED_ON_PURPOSE


def texts_in(node):
    constants = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
    return {value for value in constants if isinstance(value, str)}


def ids_given_in(source):
    """Return the ids that a module gives to findings. Testing for an id is not giving it."""
    tree = ast.parse(source)
    ids = set()
    computes_an_id = False
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg == "id":
            ids |= texts_in(node.value)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Finding"):
            [given] = node.args[:1] or [word.value for word in node.keywords if word.arg == "id"]
            if isinstance(given, ast.Constant):
                ids.add(given.value)
            else:
                computes_an_id = True
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "clues.finding":
            ids.update(word.value.value for word in node.keywords if word.arg == "id")
    if computes_an_id:
        ids |= texts_in(WithoutTests().visit(tree))
    return ids


class WithoutTests(ast.NodeTransformer):
    """Removes comparisons, and the sets that they look in."""

    def visit_Compare(self, node):
        return ast.Constant(None)

    visit_Set = visit_Compare


def test_exported_names():
    assert [name for name in RELEASED["names"] if name not in wb.__all__] == []
    assert [name for name in RELEASED["names"] if not hasattr(wb, name)] == []


@each_released("parameters")
def test_parameters(name):
    released = RELEASED["parameters"][name]
    today = surface.describe_parameters(getattr(wb, name))
    names_today = {fact.split()[0] for fact in today}
    if name in surface.DEAD_ENDS:  # A keyword may move behind `**`; the next test passes it.
        released = [fact for fact in released if fact.split()[0] in names_today or " at " in fact]
    assert_nothing_lost({name: released}, {name: today})
    new_names = names_today - {fact.split()[0] for fact in released}
    assert [new for new in new_names if f"{new} optional" not in today] == []


@each_released("keywords")
def test_keywords_are_accepted(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function = getattr(wb, name)
    arguments = RELEASED["keywords"][name] | surface.DEAD_ENDS[name]
    with pytest.raises(wb.WorkbenchError, match=surface.ABSENT):
        function(**arguments)
    # If it gave up before reading its keywords, the call above proved nothing.
    with pytest.raises((TypeError, wb.WorkbenchError), match="no_such_keyword"):
        function(**arguments, no_such_keyword=1)


@each_released("results")
def test_keys_values_members_and_views_of_a_result(name):
    assert_nothing_lost(RELEASED["results"][name], surface.describe_result(name))


def test_members_of_other_objects():
    assert_nothing_lost(RELEASED["objects"], surface.describe_objects())


def test_commands_and_flags():
    assert_nothing_lost(RELEASED["commands"], surface.describe_commands(make_app()))


def test_finding_ids():
    # test_docs.py checks that this page lists exactly the known errors.
    given = surface.ids_in_tables((ROOT / "docs" / "errors.md").read_text("utf-8"))
    for file in (ROOT / "workbench").rglob("*.py"):
        given |= ids_given_in(file.read_bytes())
    if "cache-" in given:  # Two ids are put together, as f"cache-{state}".
        for fact in surface.describe_result("compile")["compile.cache"]:
            given.add("cache-" + fact.removeprefix("value ").strip("'"))
    assert set(RELEASED["findings"]) - given == set()


@pytest.mark.parametrize(
    ("source", "is_given"),
    [
        ('Finding("an-id", "info", message)', True),
        ('name = "an-id"\nFinding(name, "info", message)', True),
        ('SHOWN_FIRST = ("an-id", "other")\nFinding("other", "info", message)', False),
        ('if finding.id == "an-id": Finding(name, "info", message)', False),
    ],
)
def test_an_id_that_is_only_mentioned_does_not_count(source, is_given):
    assert ("an-id" in ids_given_in(source)) == is_given


def test_notebooks_and_their_parameters():
    assert_nothing_lost(RELEASED["notebooks"], surface.describe_notebooks(ROOT / "notebooks"))


def test_exercises_keep_their_answers(capsys):
    for exercise, answer in RELEASED["exercises"].items():
        wb.check(exercise, answer)
        assert capsys.readouterr().out.startswith("Right"), exercise
        wb.check(exercise, "something else")
        assert not capsys.readouterr().out.startswith("Right"), exercise
