"""Shown text is plain, and a remedy is worded for the place where it is read."""

import ast
import inspect
import re

import msgspec
import pytest
import typer
from msgspec.structs import replace
from support import ROOT

import workbench as wb
from workbench.cli.commands import make_app
from workbench.commands.prepare.plan import Plan
from workbench.commands.tune.result import Attempt
from workbench.diagnosis.known import catalogue, errors_of, families
from workbench.eps import PROVIDERS
from workbench.measure.settings import SETTINGS
from workbench.results.html import summary_html
from workbench.results.records import Comparison, Finding
from workbench.results.terminal import as_text
from workbench.results.wording import for_place
from workbench.spelling import command_index, find_flag

COMMANDS = typer.main.get_command(make_app()).commands
SAVED = sorted((ROOT / "tests/saved").glob("format-*/*.json"))
OTHER_PROGRAMS_FLAGS = ("--gpus all",)
BANNED = re.compile(
    r"\b(mend(s|ed)?|bears?|figures?|bytes (up|down)|ladder|rungs?|ledger|tariff|rac(e|es|ed|ing)"
    r"|rivals?|contenders?|admit(s|ted)?|blames?|weighing|as lean as|the best before it"
    r"|the one to trust|was right beat)\b",
    re.IGNORECASE,
)


def _texts(node):
    """Each text of the source but the docstrings, with `X` for what is filled in."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(
            getattr(p, "value", "") if type(p) is ast.Constant else "X" for p in node.values
        )
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from _texts(child)


def _texts_of_known_errors():
    symptoms = [entry.symptom for entry in catalogue()]
    for symptom in [*symptoms, *families().symptoms]:
        yield symptom.meaning
        yield symptom.remedy
    for errors in map(errors_of, PROVIDERS):
        yield from (errors.library_remedy, errors.likely_causes, errors.next_step)


TEXTS = [
    text
    for file in sorted((ROOT / "workbench").rglob("*.py"))
    if file.name != "spelling.py"
    for text in _texts(ast.parse(file.read_text("utf-8")))
]
TEXTS += _texts_of_known_errors()
OURS = sorted(
    {code for text in TEXTS for code in re.findall(r"`((?:--[a-z]|workbench )[^`]*)`", text)}
    - set(OTHER_PROGRAMS_FLAGS)
)


def keywords(command):
    function = getattr(wb, "read_trace" if command == "trace" else command)
    parameters = inspect.signature(function).parameters
    names = set(parameters)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        names.update(SETTINGS)
    if command == "prepare":
        names.update(Plan.__dataclass_fields__)
    return names


@pytest.mark.parametrize(
    ("written", "python"),
    [
        ("--dim batch=8 --dim s=8..64", 'dims={"batch": 8, "s": "8..64"}'),
        ("--min-cosine 0.99", "min_cosine=0.99"),
        ("--no-inputs", "inputs=False"),
        ("--budget", "budget"),
        ("--provider cuda:0 --provider cuda:1", 'providers=["cuda:0", "cuda:1"]'),
        ("workbench select 'my model.onnx'", 'wb.select("my model.onnx")'),
        ("workbench select a b --max-regression 5%", 'wb.select(["a", "b"], max_regression="5%")'),
        (
            r"workbench prepare C:\new\a.onnx --repair",
            r'wb.prepare("C:\\new\\a.onnx", repair=True)',
        ),
        ("workbench trace FILE", "wb.read_trace(FILE)"),
        ("workbench footprint --gpu 8.6", 'wb.footprint(gpus="8.6")'),
        ("workbench run t -- python a.py --out x", 'wb.run("t", ["python", "a.py", "--out", "x"])'),
        ("pip install --force-reinstall x", "pip install --force-reinstall x"),
        ("--gpus all", "--gpus all"),
        ("--dim 'unclosed", "--dim 'unclosed"),
    ],
)
def test_code_is_spelt_for_python_and_kept_for_the_terminal(written, python):
    assert for_place(f"Use `{written}`.", "python") == f"Use `{python}`."
    assert for_place(f"Use `{written}`.", "terminal") == f"Use `{written}`."


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_names_an_argument_of_its_function(command):
    for option in COMMANDS[command].params:
        if option.param_type_name != "option" or option.name in ("json", "csv"):
            continue
        assert option.help.removesuffix("Repeatable.")
        for flag in (*option.opts, *option.secondary_opts):
            written = f"workbench {command} {flag}{'' if option.is_flag else ' a=1'}"
            call = ast.parse(for_place(f"`{written}`", "python").strip("`"), mode="eval").body
            [keyword] = call.keywords
            assert keyword.arg == option.name and keyword.arg in keywords(command), written
            assert isinstance(ast.literal_eval(keyword.value), bool) == option.is_flag, written
            assert find_flag(flag).label in for_place(f"`{flag}`", "panel")


def test_a_keyword_has_the_same_label_in_every_command():
    labels = {}
    for command in command_index().values():
        for flag in command.flags.values():
            assert labels.setdefault(flag.keyword, flag.label) == flag.label


def test_every_remedy_of_the_source_becomes_valid_python_and_names_no_flag():
    assert len(OURS) > 80
    for code in OURS:
        python = for_place(f"`{code}`", "python").strip("`")
        assert "--" not in python + for_place(f"`{code}`", "panel"), code
        call = ast.parse(python if python.startswith("wb.") else f"f({python})", mode="eval").body
        if python.startswith("wb."):
            assert {keyword.arg for keyword in getattr(call, "keywords", [])} <= keywords(
                code.split()[1]
            )


def test_no_flag_is_written_outside_backticks():
    flags = {flag for command in COMMANDS.values() for p in command.params for flag in p.opts}
    sentences = [re.sub("`[^`]*`", "", text) for text in TEXTS if text.endswith(".")]
    assert [s for s in sentences if flags & set(re.findall(r"--[\w-]+", s))] == []


def test_each_place_shows_its_own_wording():
    advice = Finding("a", "info", "Seen.", "Give `--dim batch=8`.")
    result = msgspec.structs.replace(wb.explain("nothing known"), findings=(advice,))
    assert "`--dim batch=8`" in as_text(result.__rich__()) and b"--dim batch=8" in result.to_json()
    assert 'Give dims={"batch": 8}.' in repr(result)
    assert "<code>dims={&#34;batch&#34;: 8}</code>" in result._repr_html_()
    assert "“Dimensions” = <code>batch=8</code>" in summary_html("", "", [], [advice], "panel")
    error = wb.WorkbenchError("`--stop` needs a time.", "Add `--seconds 5`.")
    assert str(error) == "stop=True needs a time.\nAdd seconds=5."
    assert error._render_traceback_()[1] == "Add seconds=5." and "--seconds" in error.remedy


@pytest.mark.parametrize("file", SAVED, ids=lambda file: file.stem)
def test_a_result_in_a_notebook_has_no_backticks_and_plain_titles(file):
    result = wb.load(file)
    assert "`" not in repr(result) + re.sub(r"(?s)<iframe.*</iframe>", "", result._repr_html_())
    tables = result.shown_tables()
    titles = [name for table in tables for row in table.shown[:1] for name in row]
    shown = [result.headline, result.context, *titles, *(table.title for table in tables)]
    assert [text for text in shown if BANNED.search(text)] == []


def test_no_banned_word_is_in_a_message_a_help_text_or_a_public_docstring():
    documented = [inspect.getdoc(getattr(wb, name)) or "" for name in wb.__all__]
    sentences = [text for text in TEXTS if " " in text]
    sentences = [re.sub(r"\{\w+\}", "X", text) for text in sentences]  # Placeholders are not shown.
    assert [text for text in (*sentences, *documented) if BANNED.search(text)] == []


def test_a_ratio_of_times_is_shown_as_a_speed_up():
    halved = Comparison(ratio=0.5, ci=None, verdict="faster")
    attempt = Attempt(name="int8", outcome="adopted", cost=2.0, against_best=halved)
    tuning = wb.load(ROOT / "tests/saved/format-1/tune.json")
    row = replace(tuning, objective="latency", attempts=(attempt,)).table.loc["int8"]
    assert row["gain over the previous best (×)"] == 2
    assert row["time per run (ms)"] == 2


@pytest.mark.parametrize("command", COMMANDS)
def test_the_docstring_of_a_command_names_every_argument(command):
    function = getattr(wb, "read_trace" if command == "trace" else command)
    names = keywords(command) - {*SETTINGS, "settings", "arguments"}
    assert [name for name in names if not re.search(rf"\b{name}\b", function.__doc__)] == []
