"""Today's package offers all that the release at f5adc53 did. It may offer more.

`released/surface.json` is what the `describe_*` functions below said of that release.
Nothing here depends on where in the package a name lives, but for the command's `app`.
"""

import ast
import inspect
import json
import re
from pathlib import Path

import msgspec.inspect
import pytest
import typer

import workbench as wb
from workbench.cli.commands import app

TESTS = Path(__file__).parents[1]
RELEASED = json.loads((TESTS / "released" / "surface.json").read_text("utf-8"))
ERRORS = ("WorkbenchError", "ProviderError", "ProviderUnavailableError")

# Arguments on which a function gives up early, but after it has read its keywords.
ABSENT = "no-such-thing"
DEAD_ENDS = {
    **{name: {"providers": ABSENT} for name in ("report", "select", "tune")},
    **{name: {"provider": ABSENT} for name in ("compile", "copies", "prepare", "profile")},
    **{name: {"model": ABSENT} for name in ("inspect", "workload")},
    "diverge": {"model": "sample:refiner", "provider": ABSENT},
    "footprint": {"model": "sample:refiner", "providers": ABSENT},
    "session": {"provider": ABSENT},
}


def each_released(section):
    return pytest.mark.parametrize("name", RELEASED[section])


def assert_nothing_lost(released, today):
    """Both map an owner to a list of facts about it."""
    lost = {
        owner: [fact for fact in facts if fact not in today[owner]] if owner in today else "all"
        for owner, facts in released.items()
    }
    assert {owner: facts for owner, facts in lost.items() if facts} == {}


def describe_parameters(function):
    """Each way to pass an argument, and each default, as a fact of its own."""
    facts = []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            facts.append(f"{each.name} at {position}")
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            facts.append(f"{each.name} by name")
        if each.default is not each.empty:
            facts.append(f"{each.name} optional")
            if repr(each.default) != "<factory>":
                facts.append(f"{each.name} = {each.default!r}")
    return facts


def describe_members(thing):
    """The public attributes of a class or an object, and the parameters of its methods."""
    owner = thing if isinstance(thing, type) else type(thing)
    facts = []
    for name in (name for name in dir(thing) if not name.startswith("_")):
        if inspect.isfunction(method := getattr(owner, name, None)):
            parameters = [each for each in describe_parameters(method) if each[:5] != "self "]
            facts += [f".{name}()", *(f".{name}(): {each}" for each in parameters)]
        elif not hasattr(Exception, name):
            facts.append(f".{name}")
    return facts


def describe_type(info, path, found, within=()):
    """Records are known by their path in the JSON, so their classes may be renamed."""
    if isinstance(info, msgspec.inspect.StructType):
        if info.cls not in within:
            facts = found.setdefault(path, [])
            facts += [f"key {field.encode_name}" for field in info.fields]
            facts += [f"key {info.tag_field} = {info.tag!r}"] if info.tag_field else []
            facts += describe_members(info.cls)
            for field in info.fields:
                describe_type(field.type, f"{path}.{field.encode_name}", found, (*within, info.cls))
    elif isinstance(info, msgspec.inspect.LiteralType):
        found.setdefault(path, []).extend(f"value {each!r}" for each in info.values)
    elif isinstance(info, msgspec.inspect.EnumType):
        found.setdefault(path, []).extend(f"value {each.value!r}" for each in info.cls)
    elif isinstance(info, msgspec.inspect.UnionType):
        for each in info.types:
            describe_type(each, path, found, within)
    elif isinstance(info, msgspec.inspect.DictType):
        describe_type(info.key_type, f"{path}.keys()", found, within)
        describe_type(info.value_type, f"{path}{{}}", found, within)
    elif isinstance(info, msgspec.inspect.CollectionType):
        describe_type(info.item_type, f"{path}[]", found, within)
    elif isinstance(info, msgspec.inspect.TupleType):
        for each in info.item_types:
            describe_type(each, f"{path}[]", found, within)


def describe_result(kind):
    result, found = wb.load(TESTS / "saved" / "format-1" / f"{kind}.json"), {}
    describe_type(msgspec.inspect.type_info(type(result)), kind, found)
    found[kind] += [f"view {view}" for view in result.views]
    found[kind] += [f"default view {result.views[0]}"]
    return found


def describe_objects():
    copies = wb.load(TESTS / "saved" / "format-1" / "copies.json")
    found = {
        "Candidate": describe_members(wb.Candidate("cpu")),
        "workload()": describe_members(wb.workload()),
        "result.tables[title]": describe_members(next(iter(copies.tables.values()))),
    }
    for name in ERRORS:
        error = getattr(wb, name)("cause", "remedy")
        bases = [f"is a {base}" for base in ERRORS if isinstance(error, getattr(wb, base))]
        found[name] = [*describe_members(error), *bases]
    return found


def describe_commands():
    group = typer.main.get_command(app)
    found = {}
    for name, command in {"workbench": group, **group.commands}.items():
        facts = found[name] = []
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for position, each in enumerate(arguments):
            facts.append(f"argument {position}")
            facts += [] if each.required else [f"argument {position} optional"]
            facts += [f"argument {position} repeatable"] if each.nargs == -1 else []
        for each in (each for each in command.params if each not in arguments):
            for flag in (*each.opts, *each.secondary_opts):
                facts.append(flag if each.is_flag else f"{flag} VALUE")
                facts += [f"{flag} repeatable"] if each.multiple else []
        if command.context_settings.get("ignore_unknown_options"):
            facts.append("passes other options on")
    return found


def describe_notebooks(folder):
    found = {}
    for file in sorted(folder.glob("*.ipynb")):
        cells = json.loads(file.read_bytes())["cells"]
        tagged = [each for each in cells if "parameters" in each["metadata"].get("tags", ())]
        source = "\n".join("".join(each["source"]) for each in tagged)
        found[file.stem] = re.findall(r"^(\w+)\s*[:=]", source, re.MULTILINE)
    return found


def possible_finding_ids():
    """Text in the source that could be an id. Testing for an id does not count as giving it."""
    found = set()
    for file in Path(wb.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        tested = {part for n in nodes if isinstance(n, ast.Compare) for part in ast.walk(n)}
        # A single word such as "winner" has other uses, so it must stand where an id is given.
        given = {
            part
            for node in nodes
            if isinstance(node, ast.Call)
            and re.search("finding|symptom", ast.unparse(node.func), re.IGNORECASE)
            for first in (*node.args[:1], *(k.value for k in node.keywords if k.arg == "id"))
            for part in ast.walk(first)
        }
        given |= {
            part
            for node in nodes
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.IfExp)
            if re.fullmatch(r"name|identifier|(\w+_)?id", ast.unparse(node.targets[0]))
            for part in (node.value.body, node.value.orelse)
        }
        found |= {
            node.value
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
            if node not in tested and ("-" in node.value or node in given)
        }
    # Two ids are put together, as f"cache-{state}".
    if "cache-" in found:
        states = describe_result("compile")["compile.cache"]
        found |= {f"cache-{each}" for each in ("hit", "miss") if f"value {each!r}" in states}
    return found


def test_exported_names():
    assert [name for name in RELEASED["names"] if name not in wb.__all__] == []
    assert [name for name in RELEASED["names"] if not hasattr(wb, name)] == []


@each_released("parameters")
def test_parameters(name):
    released, function = RELEASED["parameters"][name], getattr(wb, name)
    today = describe_parameters(function)
    named = {fact.split()[0] for fact in today}
    if name in DEAD_ENDS:  # A keyword may move behind `**`; the next test passes it.
        released = [f for f in released if f.split()[0] in named or " at " in f]
    assert_nothing_lost({name: released}, {name: today})
    known = {fact.split()[0] for fact in released}
    assert [each for each in named - known if f"{each} optional" not in today] == []


@each_released("keywords")
def test_keywords_are_accepted(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, arguments = getattr(wb, name), RELEASED["keywords"][name] | DEAD_ENDS[name]
    with pytest.raises(wb.WorkbenchError, match=ABSENT):
        function(**arguments)
    # If it gave up before reading its keywords, the call above proved nothing.
    with pytest.raises((TypeError, wb.WorkbenchError), match="no_such_keyword"):
        function(**arguments, no_such_keyword=1)


@each_released("results")
def test_keys_values_members_and_views_of_a_result(name):
    assert_nothing_lost(RELEASED["results"][name], describe_result(name))


def test_members_of_other_objects():
    assert_nothing_lost(RELEASED["objects"], describe_objects())


def test_commands_and_flags():
    assert_nothing_lost(RELEASED["commands"], describe_commands())


def test_finding_ids():
    assert set(RELEASED["findings"]) - possible_finding_ids() == set()


def test_notebooks_and_their_parameters():
    assert_nothing_lost(RELEASED["notebooks"], describe_notebooks(TESTS.parent / "notebooks"))


def test_exercises_keep_their_answers(capsys):
    for exercise, answer in RELEASED["exercises"].items():
        wb.check(exercise, answer)
        assert capsys.readouterr().out.startswith("Right"), exercise
        wb.check(exercise, "something else")
        assert not capsys.readouterr().out.startswith("Right"), exercise
