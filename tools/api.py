"""Writes docs/api.md from the signatures and docstrings: `python tools/api.py`."""

import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import workbench as wb
from workbench.results.base import Result
from workbench.results.saved import KINDS

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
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
```"""
_RESULT_MEMBERS = "headline context table tables views plot save save_csv shareable to_json"
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\S+): (.*(?:\n .*)*)", re.MULTILINE)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _cell(text: str) -> str:
    return _one_line(text).replace("|", r"\|")


def _section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2])
    if title in ("Returns", "Raises"):
        return f"**{title}:** {_one_line(body)}\n"
    rows = "".join(f"| `{name}` | {_cell(about)} |\n" for name, about in _ENTRY.findall(body))
    return f"| {'Argument' if title == 'Args' else 'Attribute'} | Meaning |\n|---|---|\n{rows}"


def described(thing: Any) -> str:
    """A docstring in Google's style, as Markdown."""
    return _SECTION.sub(_section, inspect.getdoc(thing) or "").strip()


def call(name: str, thing: Any) -> str:
    """With defaults and without types: the tables say in words what each argument takes."""
    signature = inspect.signature(thing)
    bare = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return f"{name}{inspect.Signature(bare)}".replace("<factory>", "...")


def _entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### {name}"
    if isinstance(thing, type) and issubclass(thing, Exception):
        yield f"A subclass of `{thing.__bases__[0].__name__}`."
    else:
        wrapped = textwrap.fill(call(f"wb.{name}", thing), 100, subsequent_indent="    ")
        yield f"```text\n{wrapped}\n```"
    yield described(thing)


def _results() -> Iterator[str]:
    yield "## Results"
    yield (
        "Every result has `findings`, `environment` and `model`, the "
        "[keys of its kind](reference.md#results) as attributes, and these members:"
    )
    rows = ["| Member | Meaning |", "|---|---|"]
    for name in _RESULT_MEMBERS.split():
        member = getattr(Result, name)
        shown = call(name, member) if callable(member) else name
        rows.append(f"| `{shown}` | {_cell(described(member))} |")
    yield "\n".join(rows)
    rows = ["| `kind` | Class | Views that `plot` takes |", "|---|---|---|"]
    for kind, place in sorted(KINDS.items()):
        result = pkgutil.resolve_name(f"workbench.{place}")
        plots = result._plots, result.__module__.rpartition(".")[0]
        views = import_module(*plots).VIEWS if find_spec(*plots) else ["table"]
        rows.append(f"| `{kind}` | `{result.__name__}` | {', '.join(f'`{v}`' for v in views)} |")
    yield "\n".join(rows)


def page() -> str:
    public = {name: getattr(wb, name) for name in sorted(wb.__all__) if not name.startswith("_")}
    parts = [_INTRODUCTION, " · ".join(f"[{name}](#{name.lower()})" for name in public)]
    for title, is_class in (("Functions", False), ("Classes and errors", True)):
        parts.append(f"## {title}")
        for name, thing in public.items():
            if isinstance(thing, type) == is_class:
                parts += _entry(name, thing)
    return "\n\n".join([*parts, *_results()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
