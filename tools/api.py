"""Write what comes from the public functions' signatures and docstrings: `python tools/api.py`.

That is docs/api.md, and workbench/commands.json. Remedies and `--help` read that file, so that
they need to import no command.
"""

import inspect
import json
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import workbench as wb
from workbench.cli.commands import COMMANDS
from workbench.options import Option, options_of, summary_of
from workbench.results.base import Result
from workbench.results.saved import KINDS

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INDEX = Path(__file__).parents[1] / "workbench" / "commands.json"
_INTRODUCTION = """\
<!-- Written by `python tools/api.py`. To change this page, edit the docstrings. -->

# Python API

Everything here is in `import workbench as wb`. Each command of the [reference](reference.md) is a \
function that returns a [result](#results).

```python
import workbench as wb

result = wb.select("sample:encoder", ["cpu"], dims={"batch": 8}, budget=5)
print(result.headline)
result.plot()
result.save("select.json")
```

An argument is shown with its flag, and described as `--help` describes that. Where it names one \
provider, file or library and the flag can be repeated, it also takes a list."""
_RESULT_MEMBERS = "headline context table tables views plot save save_csv shareable to_json"
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\S+): (.*(?:\n .*)*)", re.MULTILINE)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _cell(text: str) -> str:
    return _one_line(text).replace("|", r"\|")


def _section(match: re.Match[str], options: dict[str, Option]) -> str:
    title = match[1]
    body = textwrap.dedent(match[2])
    if title in ("Returns", "Raises"):
        return f"**{title}:** {_one_line(body)}\n"
    heading = "Argument" if title == "Args" else "Attribute"
    table = f"| {heading} | Meaning |\n|---|---|\n"
    for name, about in _ENTRY.findall(body):
        spellings = f"`{name}`"
        if name in options and options[name].flag:
            spellings += f" (`{'/'.join(options[name].flags)}`)"
        table += f"| {spellings} | {_cell(about)} |\n"
    return table


def _described(thing: Any) -> str:
    """Turn a docstring in Google's style into Markdown, with the flag of each option."""
    has_flags = thing is wb.Settings or getattr(thing, "__name__", "") in COMMANDS.values()
    options = options_of(thing) if has_flags else {}
    docstring = inspect.getdoc(thing) or ""
    return _SECTION.sub(lambda match: _section(match, options), docstring).strip()


def _call(name: str, thing: Any) -> str:
    """Return a signature without its types: the tables say in words what each argument takes."""
    parameters = []
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty))
    return f"{name}{inspect.Signature(parameters)}".replace("<factory>", "...")


def _entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### {name}"
    if isinstance(thing, type) and issubclass(thing, Exception):
        yield f"A subclass of `{thing.__bases__[0].__name__}`."
    else:
        wrapped = textwrap.fill(_call(f"wb.{name}", thing), 100, subsequent_indent="    ")
        yield f"```text\n{wrapped}\n```"
    yield _described(thing)


def _members_of_results() -> str:
    rows = ["| Member | Meaning |", "|---|---|"]
    for name in _RESULT_MEMBERS.split():
        member = getattr(Result, name)
        shown = _call(name, member) if callable(member) else name
        rows.append(f"| `{shown}` | {_cell(_described(member))} |")
    return "\n".join(rows)


def _views(result: type[Result]) -> list[str]:
    package = result.__module__.rpartition(".")[0]
    if find_spec(result._plots, package) is None:
        return ["table"]
    return list(import_module(result._plots, package).VIEWS)


def _kinds_of_results() -> str:
    rows = ["| `kind` | Class | Views that `plot` takes |", "|---|---|---|"]
    for kind, place in sorted(KINDS.items()):
        result = pkgutil.resolve_name(f"workbench.{place}")
        views = ", ".join(f"`{view}`" for view in _views(result))
        rows.append(f"| `{kind}` | `{result.__name__}` | {views} |")
    return "\n".join(rows)


def page() -> str:
    """Return the text of docs/api.md."""
    public = {name: getattr(wb, name) for name in sorted(wb.__all__) if not name.startswith("_")}
    links = " · ".join(f"[{name}](#{name.lower()})" for name in public)
    parts = [_INTRODUCTION, links]
    for title, is_class in (("Functions", False), ("Classes and errors", True)):
        parts.append(f"## {title}")
        for name, thing in public.items():
            if isinstance(thing, type) == is_class:
                parts += _entry(name, thing)
    parts += [
        "## Results",
        "Every result has `findings`, `environment` and `model`, the "
        "[keys of its kind](reference.md#results) as attributes, and these members:",
        _members_of_results(),
        _kinds_of_results(),
    ]
    return "\n\n".join(parts) + "\n"


def _option_line(option: Option) -> str:
    if not isinstance(option.default, str | bool):  # The command line shows no other default.
        option = option._replace(default=None)
    return "    " + json.dumps(option._asdict(), ensure_ascii=False)


def index() -> str:
    """Return the text of workbench/commands.json, with one line for each option."""
    commands = []
    for command, function_name in COMMANDS.items():
        function = getattr(wb, function_name)
        summary = json.dumps(summary_of(function), ensure_ascii=False)
        options = ",\n".join(map(_option_line, options_of(function).values()))
        start = f'  "{command}": {{"function": "{function_name}", "summary": {summary}'
        commands.append(f'{start}, "options": [\n{options}\n  ]}}')
    return "{\n" + ",\n".join(commands) + "\n}\n"


if __name__ == "__main__":
    INDEX.write_text(index(), "utf-8")
    PAGE.write_text(page(), "utf-8")
