"""Write docs/errors.md from the errors that `explain` knows."""

import re
from collections.abc import Iterable
from pathlib import Path

from workbench.diagnosis.known import TOPICS, Symptom, errors_of, families, topic
from workbench.diagnosis.logs.wording import GIVE_THE_MODEL, filled
from workbench.eps import PROVIDERS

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
    text = f"\n## {title}\n\n| Id | Meaning | Remedy |\n|---|---|---|\n"
    for symptom in symptoms:
        remedy = _cell(symptom.remedy)
        if symptom.model_can_tell:
            remedy += f" {GIVE_THE_MODEL}"
        text += f"| `{symptom.id}` | {_cell(symptom.meaning)} | {remedy} |\n"
    return text


def page() -> str:
    """Return the page: the general topics, then each provider, then the families."""
    text = START
    for name in TOPICS:
        text += _section(topic(name).title, topic(name).symptoms)
    for provider in PROVIDERS:
        if symptoms := errors_of(provider).symptoms:
            text += _section(provider.title, symptoms)
    return text + _section(families().title, families().symptoms)


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "errors.md").write_text(page(), "utf-8")
