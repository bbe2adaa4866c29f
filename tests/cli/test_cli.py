import inspect
import subprocess
import sys
from typing import Annotated

import msgspec
import pytest
import typer
from support import ROOT
from typer.testing import CliRunner

import workbench as wb
from workbench.cli.commands import COMMANDS, make_app
from workbench.measure.settings import SETTINGS
from workbench.options import Flag, PythonOnly

RECORDING = ROOT / "data" / "recordings" / "encoder_webgpu.json.gz"
QUICK = ("--provider", "CPU", "--budget", "0.3")


@pytest.mark.parametrize(
    ("words", "keys", "part", "part_keys"),
    [
        (("select", *QUICK), "winner", "candidates", "label provider status reason evidence "
         "median_ms ci_ms nodes"),
        (("compile", *QUICK), "artifact ep_context_nodes cache", "variants",
         "name create_ms first_result_ms"),
        (("copies", *QUICK), "", "strategies",
         "name h2d_bytes d2h_bytes copy_ms total_ms matches_reference"),
        (("profile", *QUICK), "runs", "totals", "run_us node_events node_self_us"),
        (("trace", RECORDING), "runs", "totals",
         "run_us node_events node_self_us memcpy_events memcpy_us"),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_json_has_the_keys_that_scripts_rely_on(cli, words, keys, part, part_keys):
    result = cli.json(*words)
    assert (result["format"], result["kind"]) == (1, words[0])
    assert set(keys.split()) <= set(result)
    assert set(result["findings"][0]) == {"id", "severity", "message", "remedy", "subject", "data"}
    item = result[part][0] if isinstance(result[part], list) else result[part]
    assert set(part_keys.split()) <= set(item)


@pytest.mark.parametrize(
    ("words", "cause", "remedy"),
    [
        ("select missing.onnx", "There is no file", "Give the path"),
        ("report missing.onnx", "There is no file", "Give the path"),
        ("compile notes.txt", "not an ONNX model", "Give the path"),
        ("select --provider cdua", "no provider 'cdua'", "Did you mean 'cuda'"),
        ("report --provider cdua", "no provider 'cdua'", "Did you mean 'cuda'"),
        ("profile --dim btach=2", "no dimension 'btach'", "Did you mean 'batch'"),
        ("report --dim btach=2", "no dimension 'btach'", "Did you mean 'batch'"),
        ("report --out notes.txt/report", "Cannot write", "--out"),
        ("select --budget -1", "budget cannot be", "above 0"),
        ("select --option device_id=1", "names no provider", "PROVIDER.KEY=VALUE"),
        ("select --python nowhere", "no Python at", "--python"),
        ("select sample:refinr", "no model", "Did you mean 'sample:refiner'"),
        ("trace notes.txt", "not an ONNX Runtime trace", "workbench profile"),
        ("trace missing.json", "Cannot read", "end_profiling"),
        ("providers add qqn", "cannot fetch", "Did you mean 'qnn'"),
    ],
)
@pytest.mark.slow
def test_bad_input_exits_2_with_cause_and_remedy(cli, tmp_path, words, cause, remedy):
    (tmp_path / "notes.txt").write_text("some notes")
    done = cli(*words.split(), "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and remedy in done.stderr and "Traceback" not in done.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_result_reads_well_in_a_terminal(cli):
    done = cli("trace", RECORDING)
    assert done.returncode == 0 and "A traced run takes" in done.stdout and "MatMul" in done.stdout


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"lab"}))
def test_a_command_offers_the_settings_if_its_function_takes_them(name):
    flags = {
        parameter.name
        for parameter in typer.main.get_command(make_app([name])).commands[name].params
    }
    declared = inspect.signature(getattr(wb, COMMANDS[name])).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in declared.values()):
        assert flags >= SETTINGS.keys()
        flags -= SETTINGS.keys()
    # The steps of `prepare` are keywords too.
    assert flags - {"json", "csv"} <= declared.keys() or name == "prepare"


@pytest.mark.parametrize(
    ("words", "change", "status"),
    [
        ("select", {"passed": None}, 0),
        ("select", {"passed": False}, 1),
        ("compare a b", {"passed": False}, 1),
        ("select", {"passed": False, "gate": "undecided"}, 4),
        ("compare a b", {"passed": False, "gate": "undecided"}, 4),
        ("tune", {"fits": True}, 0),
        ("tune", {"fits": False}, 1),
        ("tune", {"fits": False, "gate": "undecided"}, 4),
    ],
)
def test_a_failed_gate_exits_1_and_an_undecided_one_4(monkeypatch, words, change, status):
    name = words.split()[0]
    result = msgspec.structs.replace(wb.load(ROOT / f"tests/saved/format-1/{name}.json"), **change)
    app = make_app([name])
    monkeypatch.setattr(wb, name, lambda **_: result)
    done = CliRunner().invoke(app, words)
    assert done.exit_code == status and result.headline[:20] in done.output


def imported_by(*words):
    code = "import atexit, sys, workbench.cli as cli; atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"{code}; cli.main()", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("command", [[], ["select"], ["report"]])
def test_help_imports_no_command_and_nothing_slow(command):
    imported = imported_by(*command, "--help")
    assert "typer" in imported
    assert not imported & {"workbench.commands", "workbench.batch"}
    assert not imported & {"numpy", "onnx", "plotly", "nbformat", "pandas"}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_from_the_index_is_that_of_the_function(name):
    from_index = CliRunner().invoke(make_app([name], only_for_help=True), [name, "--help"])
    from_function = CliRunner().invoke(make_app([name]), [name, "--help"])
    assert from_index.exit_code == 0
    assert from_index.output == from_function.output


def test_a_command_imports_no_other():
    imported = imported_by("explain", "--json", "--help")
    assert "workbench.commands.explain.run" in imported
    assert not imported & {"workbench.commands.select", "workbench.batch"}


def test_a_new_option_needs_only_its_signature_and_docstring(monkeypatch):
    given = {}

    def cache(
        *,
        dry_run: bool = False,
        models: Annotated[list[str] | None, Flag("NAME", name="--model", repeatable=True)] = None,
        hidden: Annotated[bool, PythonOnly()] = False,
    ):
        """List the cache.

        Args:
            dry_run: Remove
                nothing.
            models: Only this model. In Python: a list.
        """
        given.update(dry_run=dry_run, models=models)
        return wb.load(ROOT / "tests/saved/format-1/cache.json")

    monkeypatch.setattr(wb, "cache", cache)
    app = make_app(["cache"])
    CliRunner().invoke(app, "cache --dry-run --model a --model b")
    assert given == {"dry_run": True, "models": ["a", "b"]}
    help_text = " ".join(CliRunner().invoke(app, "cache --help").output.split())
    assert "--dry-run Remove nothing. --model NAME Only this model. Repeatable. --json" in help_text
