"""Write tests/released/surface.json: `PYTHONPATH=CHECKOUT python tools/make_surface.py`.

CHECKOUT is a checkout of the release, fddbfb2. The file records every key of a saved result, and
those other names that the release's docs or notebooks show. Never make it again to get a test to
pass: it is the record of what users were given.
"""

import inspect
import json
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import workbench as wb

RELEASED_TESTS = Path(__file__).absolute().parents[1] / "tests" / "released"
CHECKOUT = Path(wb.__file__).parent.parent

# Members that only share their name with one that the docs show of another record.
NAMESAKES = {("select.by_size[]", ".name"), ("sweep", ".metric")}
# The changelog tells users that these are gone.
WITHDRAWN_FINDINGS = {"top-class-changes"}

Facts = dict[str, list[str]]


def read_user_docs() -> str:
    """Return all that users were given to read: the manual, and the cells of the notebooks."""
    pages = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
    texts = [page.read_text("utf-8") for page in pages if page.name != "architecture.md"]
    for notebook in sorted((CHECKOUT / "notebooks").glob("*.ipynb")):
        texts += ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    return "\n".join(texts)


def shown_attributes(docs: str) -> set[str]:
    """Return the names that stand after a dot, or as a member in a table of the API's page."""
    names = set(re.findall(r"(?<!\bwb)(?<!\bnp)(?<!\bort)\.([a-z]\w*)", docs))
    api = (CHECKOUT / "docs" / "api.md").read_text("utf-8")
    for table in re.findall(r"^\| (?:Attribute|Member) \|(?:.+\n)+", api, re.MULTILINE):
        names.update(re.findall(r"^\| `(\w+)", table, re.MULTILINE))
    return names


def without_internal_members(facts_by_owner: Facts, docs: str) -> Facts:
    """Drop the members that the docs do not show. Keys, values and views all stay."""
    attributes = shown_attributes(docs)
    # The docs say that a result has the keys which they list as attributes.
    quoted = set(re.findall(r"`(\w+)(?:\[\])?`", docs))
    kept: Facts = {}
    for owner, facts in facts_by_owner.items():
        kept[owner] = []
        for fact in facts:
            if (owner, fact) in NAMESAKES:
                continue
            member = re.match(r"\.(\w+)", fact)
            if (
                member is None
                or member[1] in attributes
                or (member[1] in quoted and f"key {member[1]}" in facts)
            ):
                kept[owner].append(fact)
    return kept


def keywords(function: Any) -> dict[str, object]:
    """Return every argument that only goes by name, at its default. The settings are None."""
    defaults = {}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY:
            defaults[parameter.name] = parameter.default
        elif parameter.name == "settings":
            defaults |= dict.fromkeys(inspect.signature(wb.Settings).parameters)
    return defaults


def main() -> None:
    """Describe the release that `import workbench` finds."""
    sys.path.insert(0, str(RELEASED_TESTS))
    surface = import_module("surface")
    docs = read_user_docs()
    functions = {name: getattr(wb, name) for name in wb.__all__ if name != "__version__"}
    results = {}
    for kind in sorted(import_module("workbench.results.saved").KINDS):
        results[kind] = without_internal_members(surface.describe_result(kind), docs)
    answers = import_module("workbench.notebook.exercises").ANSWERS
    parameters = {}
    for name, function in functions.items():
        if name not in surface.ERRORS:  # The docs show no call of these.
            parameters[name] = surface.describe_parameters(function)
    # The docs say to pass settings as keywords.
    parameters["Settings"] = [fact for fact in parameters["Settings"] if " at " not in fact]
    released = {
        "names": wb.__all__,
        "parameters": parameters,
        "keywords": {name: keywords(functions[name]) for name in surface.DEAD_ENDS},
        "results": results,
        "objects": without_internal_members(surface.describe_objects(), docs),
        "commands": surface.describe_commands(import_module("workbench.cli.commands").app),
        "findings": sorted(surface.ids_in_tables(docs) - WITHDRAWN_FINDINGS),
        "notebooks": surface.describe_notebooks(CHECKOUT / "notebooks"),
        "exercises": {name: answer for name, (answer, _hint) in answers.items()},
    }
    (RELEASED_TESTS / "surface.json").write_text(json.dumps(released, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
