"""Write surface.json. Run it with a Python in which a checkout of f5adc53 is installed.

It reads that commit's private modules, so it does not run on a later one. Never make the file
again to get a test to pass: it is the record of what users were given.
"""

import ast
import importlib
import inspect
import json
import re
import sys
import typing
from pathlib import Path

import workbench as wb

HERE = Path(__file__).absolute().parents[1] / "tests" / "released"
CHECKOUT = Path(wb.__file__).parent.parent


def keywords(function: typing.Any) -> dict[str, object]:
    """Every argument that only goes by name, those behind `**` too, at its default or None."""
    found = {}
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY:
            found[each.name] = each.default
        elif each.kind is each.VAR_KEYWORD:
            [hidden] = typing.get_args(each.annotation)
            found |= dict.fromkeys(typing.get_type_hints(hidden))
    return found


def finding_ids() -> list[str]:
    """From the calls that make findings, and from the manual's tables of them."""
    found = {
        node.args[0].value
        for file in (CHECKOUT / "workbench").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("Finding", "Symptom")
        and isinstance(node.args[0], ast.Constant)
    }
    for page, heading in {"findings": "", "diagnosis": "doctor", "traces": "Findings"}.items():
        sections = (CHECKOUT / "docs" / f"{page}.md").read_text("utf-8").split("\n## ")
        text = "\n".join(each for each in sections if each.startswith(heading))
        for first_column in re.findall(r"^\| (`.*?) \|", text, re.MULTILINE):
            found.update(re.findall(r"`(.+?)`", first_column))
    return sorted(found)


def main() -> None:
    sys.path.insert(0, str(HERE.parent))
    pins = importlib.import_module("test_public_surface")
    answers = importlib.import_module("workbench.interactive.exercises").ANSWERS
    functions = {name: getattr(wb, name) for name in wb.__all__ if name != "__version__"}
    surface = {
        "names": wb.__all__,
        "parameters": {name: pins.describe_parameters(each) for name, each in functions.items()},
        "keywords": {name: keywords(functions[name]) for name in sorted(pins.DEAD_ENDS)},
        "results": {
            kind: pins.describe_result(kind)
            for kind in sorted(importlib.import_module("workbench.saved").KINDS)
        },
        "objects": pins.describe_objects(),
        "commands": pins.describe_commands(),
        "findings": finding_ids(),
        "notebooks": pins.describe_notebooks(CHECKOUT / "notebooks"),
        "exercises": {name: answer for name, (answer, _) in answers.items()},
    }
    (HERE / "surface.json").write_text(json.dumps(surface, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
