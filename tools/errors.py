"""Write docs/errors.md from the errors that `explain` knows."""

import re
from collections.abc import Iterable
from pathlib import Path

from workbench.diagnosis.logs.known import GENERAL
from workbench.diagnosis.logs.known.families import FAMILIES
from workbench.diagnosis.logs.matching import filled
from workbench.eps import PROVIDERS
from workbench.eps.symptom import Symptom

START = (
    "# Known errors\n\nThese are the findings of [`explain`](diagnosis.md#explain), in their "
    "general wording. It fills in the parts in italics, and narrows many of them down from the "
    "error's fields. `python tools/errors.py` writes this page.\n"
)


def _cell(template: str) -> str:
    required = re.sub(r"\[\[.*?\]\]", "", template)
    names = re.findall(r"\{(\w+)\}", required)
    return filled(template, {name: f"*{name}*" for name in names if name != "node"})


def _section(title: str, symptoms: Iterable[Symptom]) -> str:
    rows = [
        f"| `{each.id}` | {_cell(each.meaning)} | {_cell(each.remedy)} |\n" for each in symptoms
    ]
    return f"\n## {title}\n\n| Id | Meaning | Remedy |\n|---|---|---|\n{''.join(rows)}"


def page() -> str:
    groups = {
        **GENERAL,
        **{each.title: each.errors.symptoms for each in PROVIDERS if each.errors.symptoms},
        "Told from the fields alone": FAMILIES,
    }
    return START + "".join(_section(*each) for each in groups.items())


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "errors.md").write_text(page(), "utf-8")
