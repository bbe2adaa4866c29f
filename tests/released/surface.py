"""Describe what the package offers its users, as lists of small facts.

tools/make_surface.py records these for a release, and test_public_surface.py compares today's
with them. Nothing here depends on where in the package a name lives.
"""

import inspect
import json
import re
from pathlib import Path

import msgspec.inspect
import typer

import workbench as wb

SAVED_RESULTS = Path(__file__).parents[1] / "saved" / "format-1"
ERRORS = ("WorkbenchError", "ProviderError", "ProviderUnavailableError")

# Arguments on which a function gives up early, but after it has read its keywords.
ABSENT = "no-such-thing"
DEAD_ENDS = {
    "compile": {"provider": ABSENT},
    "copies": {"provider": ABSENT},
    "diverge": {"model": "sample:refiner", "provider": ABSENT},
    "footprint": {"model": "sample:refiner", "providers": ABSENT},
    "inspect": {"model": ABSENT},
    "prepare": {"provider": ABSENT},
    "profile": {"provider": ABSENT},
    "report": {"providers": ABSENT},
    "select": {"providers": ABSENT},
    "session": {"provider": ABSENT},
    "tune": {"providers": ABSENT},
    "workload": {"model": ABSENT},
}


def describe_parameters(function):
    """Return each way to pass an argument, and each default, as a fact of its own."""
    facts = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        name = parameter.name
        if name == "self":
            continue
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            facts.append(f"{name} at {position}")
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            facts.append(f"{name} by name")
        if parameter.default is not parameter.empty:
            facts.append(f"{name} optional")
            if repr(parameter.default) != "<factory>":
                facts.append(f"{name} = {parameter.default!r}")
    return facts


def describe_members(thing):
    """Return the public attributes of a class or an object, and the parameters of its methods."""
    owner = thing if isinstance(thing, type) else type(thing)
    facts = []
    for name in dir(thing):
        if name.startswith("_"):
            continue
        member = getattr(owner, name, None)
        if inspect.isfunction(member):
            facts.append(f".{name}()")
            facts += [f".{name}(): {fact}" for fact in describe_parameters(member)]
        elif not hasattr(Exception, name):
            facts.append(f".{name}")
    return facts


def describe_type(info, path, facts_by_path, within=()):
    """Add the facts of a type. Records go by their JSON path, so their classes may be renamed."""
    if isinstance(info, msgspec.inspect.StructType):
        if info.cls in within:
            return
        facts = facts_by_path.setdefault(path, [])
        facts += [f"key {field.encode_name}" for field in info.fields]
        if info.tag_field:
            facts.append(f"key {info.tag_field} = {info.tag!r}")
        facts += describe_members(info.cls)
        for field in info.fields:
            field_path = f"{path}.{field.encode_name}"
            describe_type(field.type, field_path, facts_by_path, (*within, info.cls))
    elif isinstance(info, msgspec.inspect.LiteralType):
        facts = facts_by_path.setdefault(path, [])
        facts += [f"value {value!r}" for value in info.values]
    elif isinstance(info, msgspec.inspect.EnumType):
        facts = facts_by_path.setdefault(path, [])
        facts += [f"value {member.value!r}" for member in info.cls]
    elif isinstance(info, msgspec.inspect.UnionType):
        for alternative in info.types:
            describe_type(alternative, path, facts_by_path, within)
    elif isinstance(info, msgspec.inspect.DictType):
        describe_type(info.key_type, f"{path}.keys()", facts_by_path, within)
        describe_type(info.value_type, f"{path}{{}}", facts_by_path, within)
    elif isinstance(info, msgspec.inspect.CollectionType):
        describe_type(info.item_type, f"{path}[]", facts_by_path, within)
    elif isinstance(info, msgspec.inspect.TupleType):
        for item_type in info.item_types:
            describe_type(item_type, f"{path}[]", facts_by_path, within)


def describe_result(kind):
    """Return the keys, values, members and views of a kind of result, by their JSON path."""
    result = wb.load(SAVED_RESULTS / f"{kind}.json")
    facts_by_path = {}
    describe_type(msgspec.inspect.type_info(type(result)), kind, facts_by_path)
    facts_by_path[kind] += [f"view {view}" for view in result.views]
    facts_by_path[kind].append(f"default view {result.views[0]}")
    return facts_by_path


def describe_objects():
    """Return the members of what users hold besides results."""
    copies = wb.load(SAVED_RESULTS / "copies.json")
    facts_by_object = {
        "Candidate": describe_members(wb.Candidate("cpu")),
        "Settings": describe_members(wb.Settings),
        "workload()": describe_members(wb.workload()),
        "result.tables[title]": describe_members(next(iter(copies.tables.values()))),
    }
    for name in ERRORS:
        error = getattr(wb, name)("cause", "remedy")
        bases = [f"is a {base}" for base in ERRORS if isinstance(error, getattr(wb, base))]
        facts_by_object[name] = describe_members(error) + bases
    return facts_by_object


def describe_command(command):
    """Return the arguments and flags that a command takes."""
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    options = [param for param in command.params if param not in arguments]
    facts = []
    for position, argument in enumerate(arguments):
        facts.append(f"argument {position}")
        if not argument.required:
            facts.append(f"argument {position} optional")
        if argument.nargs == -1:
            facts.append(f"argument {position} repeatable")
    for option in options:
        for flag in (*option.opts, *option.secondary_opts):
            facts.append(flag if option.is_flag else f"{flag} VALUE")
            if option.multiple:
                facts.append(f"{flag} repeatable")
    if command.context_settings.get("ignore_unknown_options"):
        facts.append("passes other options on")
    return facts


def describe_commands(app):
    """Return the arguments and flags of each command of that typer app."""
    group = typer.main.get_command(app)
    commands = {"workbench": group, **group.commands}
    return {name: describe_command(command) for name, command in commands.items()}


def describe_notebooks(folder):
    """Return the parameters that each notebook declares."""
    parameters = {}
    for file in sorted(folder.glob("*.ipynb")):
        names = parameters[file.stem] = []
        for cell in json.loads(file.read_bytes())["cells"]:
            if "parameters" in cell["metadata"].get("tags", ()):
                names += re.findall(r"^(\w+)\s*[:=]", "".join(cell["source"]), re.MULTILINE)
    return parameters


def ids_in_tables(page):
    """Return the ids in the first column of a page's tables of findings."""
    ids = set()
    tables = re.findall(r"^\| (?:Id|Finding) \|.*\n\|---.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    for first_cell in re.findall(r"^\| (`.*?) \|", "".join(tables), re.MULTILINE):
        ids.update(re.findall(r"`([a-z0-9-]+)`", first_cell))
    return ids
