"""Write docs/findings.md from the findings in the source: `python tools/findings.py`.

It reads the code and runs none of it. A finding's texts are followed back through the variables,
the constants and the callers of its module. What is known only at run time becomes `…`.
Where that would leave no words, `findings.toml` has them.
"""

import ast
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "findings.md"
GENERAL_WORDINGS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
UNKNOWN = "…"
_START = """\
<!-- Written by `python tools/findings.py`. To change this page, edit the findings' own words. -->

# Findings

A finding says what was seen, and gives one remedy. Its `id` is stable, so a script can test for \
it. Its wording can change, so read `subject` for the candidate, node, input or session that it is \
about, and `data` for its numbers and names.

| Severity | Meaning |
|---|---|
| `error` | Something is broken, or a check that you asked for failed. |
| `warning` | The result may not be what you expect. Read it before you ship. |
| `info` | Advice, or a limit of the measurement. |

Below, `…` stands for what a finding fills in. A remedy is written with flags, such as \
`--dim batch=8`. In Python it shows as an argument, and in a panel as the name of the control. \
The findings of `explain` are in [Known errors](errors.md).
"""
# By the start of a module's path. The first that fits is taken.
_TOPICS = {
    "Models and inputs": ("models", "commands/inspect"),
    "Checks that every command makes": ("measure", "results"),
    "Providers: `select` and `providers`": ("commands/select", "commands/providers"),
    "Start-up: `compile` and `cache`": ("commands/compile", "commands/cache"),
    "Copies: `copies`": ("commands/copies",),
    "Traces: `profile` and `trace`": ("commands/profile", "commands/trace", "traces"),
    "Conversions: `prepare` and `diverge`": ("commands/prepare", "commands/diverge", "convert"),
    "Tuning: `tune`": ("commands/tune",),
    "Your own program: `watch`": ("commands/watch",),
    "Installation: `doctor`, `footprint` and `selftest`": (
        "commands/doctor",
        "commands/footprint",
        "commands/selftest",
    ),
    "Reports, sweeps and comparisons": ("batch",),
    "Failures: `explain`, and any run that fails": ("",),
}
_FIELDS = ("id", "severity", "message", "remedy")
_ID = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_Function = ast.FunctionDef


@dataclass(frozen=True)
class Entry:
    """One finding, in its general wording."""

    id: str
    severities: tuple[str, ...]
    message: str
    remedy: str


@dataclass(frozen=True)
class Scope:
    """A function, with the arguments of one call to it and the scope of that call."""

    module: ast.Module
    function: _Function | None = None
    arguments: tuple[tuple[str, ast.expr], ...] = ()
    caller: "Scope | None" = None

    def texts(self, value: ast.expr, before: int | None = None) -> list[str]:
        """Return the texts that an expression may have, the usual one first."""
        if isinstance(value, ast.Constant):
            return [str(value.value)]
        if isinstance(value, ast.JoinedStr):
            return ["".join(self.texts(part, before)[0] for part in value.values)]
        if isinstance(value, ast.FormattedValue):
            texts = self.texts(value.value, before)
            return texts if len(texts) == 1 and not value.format_spec else [UNKNOWN]
        if isinstance(value, ast.IfExp):
            return [*self.texts(value.body, before), *self.texts(value.orelse, before)]
        if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
            return [self.texts(value.left, before)[0] + self.texts(value.right, before)[0]]
        if isinstance(value, ast.Name):
            return self._texts_of_name(value.id, before or value.lineno)
        return [UNKNOWN]

    def _texts_of_name(self, name: str, line: int) -> list[str]:
        assignments = _assignments(self.function, name, line) if self.function else []
        if assignments:
            return [text for one in assignments for text in self.texts(one.value, one.lineno)]
        argument = dict(self.arguments).get(name)
        if argument is not None and self.caller:
            return self.caller.texts(argument)
        for statement in self.module.body:
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == name:
                return Scope(self.module).texts(statement.value)
        return [UNKNOWN]


@dataclass(frozen=True)
class _Assignment:
    lineno: int
    value: ast.expr


def _assignments(function: _Function, name: str, line: int) -> list[_Assignment]:
    """Return those before the line, as far back as the last one that is sure to have run."""
    assignments = []
    start = max((call.lineno for call in _finding_calls(function) if _end(call) < line), default=0)
    for block in _blocks(function):
        for node in block:
            if not (isinstance(node, ast.Assign | ast.AnnAssign) and node.value):
                continue
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if node.lineno < line and ast.unparse(target) == name:
                assignments.append(_Assignment(node.lineno, node.value))
                if line <= _end(block[-1]):
                    start = max(start, node.lineno)
    assignments.sort(key=lambda assignment: assignment.lineno)
    return [one for one in assignments if one.lineno >= start] or assignments[-1:]


def _blocks(function: _Function) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(function):
        if isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from filter(None, (getattr(node, part, None) for part in ("body", "orelse")))


def _end(node: ast.expr | ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _finding_calls(tree: ast.AST) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Finding":
            yield node


def _arguments(call: ast.Call, names: list[str]) -> dict[str, ast.expr]:
    given = dict(zip(names, call.args, strict=False))
    return given | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def _scopes(module: ast.Module, function: _Function) -> Iterator[Scope]:
    """Yield the function as each of its callers calls it, or else by itself."""
    names = [argument.arg for argument in function.args.args if argument.arg != "self"]
    is_called = False
    for caller in _functions(module):
        for node in ast.walk(caller):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(function.name):
                is_called = True
                arguments = tuple(_arguments(node, names).items())
                yield Scope(module, function, arguments, Scope(module, caller))
    if not is_called:
        yield Scope(module, function)


def _functions(module: ast.Module) -> list[_Function]:
    return [node for node in ast.walk(module) if isinstance(node, _Function)]


def entries_of(module: ast.Module) -> Iterator[Entry]:
    """Yield the findings that a module makes."""
    for statement in module.body:
        if isinstance(statement, ast.Assign):
            for call in _finding_calls(statement):
                yield from _entries(call, Scope(module))
    for function in _functions(module):
        for call in _finding_calls(function):
            for scope in _scopes(module, function):
                yield from _entries(call, scope)


def _entries(call: ast.Call, scope: Scope) -> Iterator[Entry]:
    given = _arguments(call, list(_FIELDS))
    if not given.keys() >= set(_FIELDS):
        return
    ids, severities, messages, remedies = (scope.texts(given[field]) for field in _FIELDS)
    if UNKNOWN in severities:  # It depends on the cost.
        severities = ["info", "warning"]
    for finding_id in filter(_ID.fullmatch, ids):
        yield Entry(finding_id, tuple(severities), _fullest(messages), _fullest(remedies))


def _fullest(texts: list[str]) -> str:
    """Return the first text that says something without its blanks."""
    return next((text for text in texts if len(text.split()) > 2), texts[0])


def _topic(path: str) -> str:
    return next(title for title, starts in _TOPICS.items() if path.startswith(starts))


def all_entries() -> dict[str, dict[str, list[Entry]]]:
    """Return the entries by topic and by id."""
    topics: dict[str, dict[str, list[Entry]]] = {title: {} for title in _TOPICS}
    for file in sorted((ROOT / "workbench").rglob("*.py")):
        by_id = topics[_topic(file.relative_to(ROOT / "workbench").as_posix())]
        for entry in entries_of(ast.parse(file.read_text("utf-8"))):
            by_id.setdefault(entry.id, []).append(entry)
    for finding_id, wording in GENERAL_WORDINGS.items():
        if "topic" in wording:
            entry = Entry(finding_id, (wording.get("severity", "info"),), UNKNOWN, UNKNOWN)
            topics[_topic(wording["topic"])][finding_id] = [entry]
    return topics


def _row(entries: list[Entry]) -> str:
    finding_id = entries[0].id
    general = GENERAL_WORDINGS.get(finding_id, {})
    message = general.get("message") or _fullest([entry.message for entry in entries])
    remedy = general.get("remedy") or _fullest([entry.remedy for entry in entries])
    if not all(re.search(r"\w\w", text) for text in (message, remedy)):
        raise ValueError(f"Add a general wording of {finding_id} to tools/findings.toml.")
    severities = {severity for entry in entries for severity in entry.severities}
    severity = " or ".join(name for name in ("info", "warning", "error") if name in severities)
    cells = [f"`{finding_id}`", severity, message, remedy]
    escaped = [re.sub(r"…( ?…)+", UNKNOWN, cell).replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped)} |\n"


def page() -> str:
    """Return the page: a table for each topic."""
    text = _START
    for title, by_id in all_entries().items():
        text += f"\n## {title}\n\n| Id | Severity | It says | Remedy |\n|---|---|---|---|\n"
        text += "".join(_row(by_id[finding_id]) for finding_id in sorted(by_id))
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
