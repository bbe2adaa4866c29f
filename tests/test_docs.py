"""The manual keeps up with the product."""

import ast
import re
import runpy
from pathlib import Path

import pytest
import typer

import workbench as wb
from workbench.cli.commands import make_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
PAGES += [ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md"]


def flags_of(option):
    return [*option.opts, *option.secondary_opts]


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_every_finding_is_in_the_manual():
    identifiers = set()
    for file in (ROOT / "workbench").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if not isinstance(node, ast.Call):
                continue
            function = ast.unparse(node.func)
            if function == "Finding" and isinstance(node.args[0], ast.Constant):
                identifiers.add(node.args[0].value)
            elif function == "clues.finding":
                identifiers.update(word.value.value for word in node.keywords if word.arg == "id")
    assert len(identifiers) > 100
    assert {name for name in identifiers if f"`{name}`" not in MANUAL} == set()


def test_every_command_and_option_is_in_the_manual():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    for name, command in typer.main.get_command(make_app()).commands.items():
        assert f"`{name}" in reference
        for option in command.params:
            flags = flags_of(option)
            if flags[0].startswith("--"):
                assert any(flag in MANUAL for flag in flags), flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [anchor_of(heading) for heading in headings]


@pytest.mark.parametrize("name", ["api", "errors", "findings"])
def test_a_generated_page_is_current(name):
    script = ROOT / "tools" / f"{name}.py"
    written = (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    assert runpy.run_path(script)["page"]() == written, f"Run python tools/{name}.py"


def test_the_index_of_commands_is_current():
    written = (ROOT / "workbench" / "commands.json").read_text("utf-8")
    assert runpy.run_path(ROOT / "tools" / "api.py")["index"]() == written, (
        "Run python tools/api.py"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_commands_shown_exist_and_take_their_options(page):
    commands = typer.main.get_command(make_app()).commands
    text = page.read_text("utf-8").replace("\\\n", " ")
    for name, rest in re.findall(r"^(?:\$ )?workbench (\w+)([^#\n]*)", text, re.MULTILINE):
        known = set()
        for option in commands[name].params:
            known.update(flags_of(option))
        assert set(re.findall(r" (--[\w-]+)", rest.partition(" -- ")[0])) <= known, name


def test_every_example_shows_its_output():
    examples = list(runpy.run_path(ROOT / "tools" / "examples.py")["examples_of"](MANUAL))
    assert len(examples) > 10
    for example in examples:
        if example.span:
            assert example.shown.strip(), example.command


def test_the_example_sweep_is_valid(tmp_path):
    planned = wb.sweep(ROOT / "data" / "examples" / "sweep.yaml", out=tmp_path, dry_run=True)
    assert len(planned.cells) == 16
