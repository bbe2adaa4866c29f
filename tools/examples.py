"""Run the manual's examples, and write their output back: `python tools/examples.py [PAGE…]`.

A page's examples run in order, in one temporary folder that holds a copy of data/.

- A block marked `title="FILE"` is written to that file.
- A block after `<!-- run -->` is run. In a `console` block, the text below each `$ ` is replaced.
- `<!-- run tables=1 findings=2 -->` keeps only that many of each, and `lines=9` of those.
- `<!-- run plot=VIEW:FILE.png -->` also draws that view of the result, which needs Chromium.
- `<!-- run screenshot=PAGE.html:FILE.png:HEIGHT -->` takes the top of a page that it wrote.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

import workbench as wb
from workbench.results.base import Result

if TYPE_CHECKING:
    from playwright.sync_api import Page

DOCS = Path(__file__).resolve().parents[1] / "docs"
WIDTH = 140  # as the command line prints into a pipe
_BLOCK = re.compile(
    r"^(?:<!-- (?P<marks>run[^\n]*) -->\n)?"
    r'```(?P<language>\w+)(?: title="(?P<file>[^"]+)")?\n(?P<body>.*?)^```$',
    re.MULTILINE | re.DOTALL,
)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    """One command as the page has it, and the output that the page shows at `span`."""

    command: str
    shown: str = ""
    span: tuple[int, int] | None = None
    marks: str = ""

    @property
    def words(self) -> list[str]:
        """The command, as a shell would split it."""
        return shlex.split(self.command.replace("\\\n", " "))

    def mark(self, name: str) -> list[str]:
        """Return each value that the comment above the block gives to that name."""
        return re.findall(rf"\b{name}=(\S+)", self.marks)


def files_of(page: str) -> dict[str, str]:
    """Return the content of each block that has a file's name as its title."""
    return {block["file"]: block["body"] for block in _BLOCK.finditer(page) if block["file"]}


def examples_of(page: str) -> Iterator[Example]:
    """Yield the commands of the blocks that are marked to be run, in order."""
    for block in _BLOCK.finditer(page):
        if not block["marks"]:
            continue
        if block["language"] == "sh":
            for line in block["body"].splitlines():
                yield Example(line, marks=block["marks"])
        else:
            commands = list(_COMMAND.finditer(page, *block.span("body")))
            ends = [*(command.start() for command in commands[1:]), block.end("body")]
            for command, end in zip(commands, ends, strict=True):
                span = command.end(), end
                yield Example(command[1], page[slice(*span)], span, block["marks"])


class Shell:
    """Runs commands in `folder`. What pip installs there goes into that folder too."""

    def __init__(self, folder: Path, page: str) -> None:
        self.folder = folder
        shutil.copytree(DOCS.parent / "data", folder / "data")
        for name, content in files_of(page).items():
            (folder / name).write_text(content, "utf-8")
        packages = str(folder / "packages")
        self.environment = os.environ | {
            "PIP_TARGET": packages,
            "PIP_NO_DEPS": "1",
            "PYTHONPATH": os.pathsep.join([packages, str(DOCS.parent)]),
            "PYTHONUTF8": "1",
            "WORKBENCH_PROGRESS": "0",
        }

    def run(self, words: list[str]) -> tuple[str, Result | None]:
        """What a terminal shows and, for a command of the workbench, its result."""
        program, *arguments = words
        if program == "python":
            command = [sys.executable, *arguments]
        else:
            command = [sys.executable, "-m", program, *arguments]
        if program != "workbench":
            return self._output(command), None
        saved = self.folder / ".result.json"
        end_of_options = command.index("--") if "--" in command else len(command)
        command.insert(end_of_options, "--json")
        saved.write_text(self._output(command), "utf-8")
        result = wb.load(saved)
        screen = io.StringIO()
        Console(file=screen, width=WIDTH, highlight=False).print(result, crop=False)
        return screen.getvalue(), result

    def _output(self, command: list[str]) -> str:
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, encoding="utf-8"
        )
        if done.returncode:
            raise RuntimeError(f"{shlex.join(command)} exited {done.returncode}:\n{done.stderr}")
        return done.stdout


def shortened(output: str, example: Example) -> str:
    """Without the tables and findings beyond those that the page asks for; `…` marks each cut."""
    output = "".join(f"{line.rstrip()}\n" for line in output.splitlines())
    text, *findings = re.split(r"^(?=(?:info|warning|error): )", output, flags=re.MULTILINE)
    ends = [table.end() for table in re.finditer(r"^ ─+\n(?:.+\n)+\n?", text, re.MULTILINE)]
    for most in map(int, example.mark("tables")):
        if len(ends) > most:
            text = text[: ends[most - 1]] + "…\n"
    for most in map(int, example.mark("findings")):
        if len(findings) > most:
            findings = [*findings[:most], "…\n"]
    text += "".join(findings)
    for most in map(int, example.mark("lines")):
        text = "".join(text.splitlines(keepends=True)[:most]) + "…\n"
    return text.replace("…\n…\n", "…\n").rstrip("\n") + "\n"


@contextmanager
def browser_page(width: int, height: int) -> Iterator["Page"]:
    """Open an empty page of that size in Chromium, with no network."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": width, "height": height}, offline=True)
        browser.close()


def draw(result: Result, view: str, file: Path) -> None:
    """Save a view of the result as a picture."""
    with browser_page(900, 1200) as page:
        page.set_content(result.plot(view).to_html(config={"staticPlot": True}))
        page.locator(".main-svg").first.screenshot(path=file)


def take_screenshot(html: Path, height: int, file: Path) -> None:
    """Save the top of a page as a picture."""
    with browser_page(1040, height) as page:
        page.goto(html.as_uri(), wait_until="networkidle")
        page.screenshot(path=file)


def refresh(file: Path) -> None:
    """Run the examples of a page, and write what they print into it."""
    page = file.read_text("utf-8")
    outputs = {}
    if not any(examples_of(page)):
        return
    with tempfile.TemporaryDirectory() as folder:
        shell = Shell(Path(folder), page)
        for example in examples_of(page):
            print(f"{file.name}: {example.command}", flush=True)
            output, result = shell.run(example.words)
            if example.span:
                outputs[example.span] = shortened(output.replace(folder + os.sep, ""), example)
            for plot in example.mark("plot"):
                view, picture = plot.split(":")
                assert result is not None
                draw(result, view, file.parent / picture)
            for screenshot in example.mark("screenshot"):
                html, picture, height = screenshot.split(":")
                take_screenshot(Path(folder, html), int(height), file.parent / picture)
    for (start, end), output in reversed(outputs.items()):
        page = page[:start] + output + page[end:]
    file.write_text(page, "utf-8")


if __name__ == "__main__":
    for file in [*map(Path, sys.argv[1:])] or sorted(DOCS.glob("*.md")):
        refresh(file)
