import getpass
import json
import pkgutil
import socket

import msgspec
import pytest
from support import ROOT, dense_model

import workbench as wb
from workbench.privacy import Scrubber
from workbench.results.records import Finding
from workbench.results.saved import KINDS


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "people" / "alice"
    home.mkdir(parents=True)
    for name, value in {"HOME": home, "USERPROFILE": home, "LOGNAME": "alice"}.items():
        monkeypatch.setenv(name, str(value))
    assert getpass.getuser() == "alice"
    return home


def test_names_go_and_what_only_looks_like_them_stays(home, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "rig-7.example")
    (tmp_path / "of-alice").mkdir()
    text = f"{home}/m.onnx {tmp_path}/of-alice/x alice@rig-7 /alice/Conv malice rig-70"
    expected = f"~/m.onnx {tmp_path}/of-USER/x USER@HOST /alice/Conv malice rig-70"
    assert Scrubber().text(text) == expected


@pytest.mark.parametrize("host", ["cuda", "workbench", "fp16", "unavailable"])
def test_a_host_named_like_one_of_our_words_goes_only_from_addresses(home, monkeypatch, host):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    ours = {host: host, "remedy": f"Run `workbench select --provider {host}` in /usr/{host}/lib."}
    given = {**ours, "machine": host, "log": f"alice@{host} tcp://{host}:8786 alice@w"}
    expected = {**ours, "machine": "HOST", "log": "USER@HOST tcp://HOST:8786 alice@w"}
    assert Scrubber().value(given) == expected


@pytest.mark.parametrize("name", ["cuda", "workbench", "webgpu", "select", "measured"])
def test_a_result_survives_any_host_or_user_name(tmp_path, monkeypatch, name):
    result = wb.load(ROOT / "tests" / "saved" / "format-1" / "select.json")
    monkeypatch.setattr(socket, "gethostname", lambda: name)
    monkeypatch.setattr(getpass, "getuser", lambda: name)
    assert wb.load(result.save(tmp_path / "r.json")) == result


def test_any_other_host_name_goes_from_text_but_not_from_keys_or_names(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "orion9")
    ours = {"orion9": 1, "name": "orion9", "bdata": "AA/orion9+"}
    assert Scrubber().value({**ours, "text": ["on orion9"]}) == {**ours, "text": ["on HOST"]}


@pytest.mark.parametrize("host", ["code", "markdown", "batch", "runner", "result", "display_data"])
def test_a_notebook_keeps_its_structure_and_its_code_on_any_host(monkeypatch, host):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    source = ["batch = 1\n", "result = runner(batch)"]
    cells = [
        {"cell_type": "code", "source": source, "outputs": [{"output_type": "display_data"}]},
        {"cell_type": "markdown", "source": "The result of the code, for one batch."},
    ]
    assert Scrubber().value(cells) == cells


def test_a_host_goes_from_the_paths_and_texts_of_a_cell(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "orion")
    cell = {"cell_type": "code", "source": 'f("/net/orion/m", "orion:8786", "tcp://orion")'}
    assert Scrubber().value(cell)["source"] == 'f("/net/HOST/m", "HOST:8786", "tcp://HOST")'


def fixed_values(schema):
    """Every text that a JSON schema lists as one of the allowed values."""
    if isinstance(schema, list):
        for item in schema:
            yield from fixed_values(item)
    elif isinstance(schema, dict):
        yield from (value for value in schema.get("enum", ()) if isinstance(value, str))
        yield from fixed_values(list(schema.values()))


@pytest.mark.parametrize("kind", KINDS)
def test_no_host_name_changes_a_value_that_a_result_needs_to_load(kind, monkeypatch):
    """If this fails, add the word to `_OUR_WORDS` in privacy.py."""
    schema = msgspec.json.schema(pkgutil.resolve_name(f"workbench.{KINDS[kind]}"))
    values = set(fixed_values(schema))
    assert kind in values
    for value in values:
        for word in value.split():
            monkeypatch.setattr(socket, "gethostname", lambda word=word: word)
            assert Scrubber().text(value) == value


@pytest.mark.parametrize("key", ["file", "path", "name", "provider"])
def test_the_subject_and_data_of_a_finding_are_scrubbed_like_its_message(
    home, tmp_path, monkeypatch, key
):
    monkeypatch.setattr(socket, "gethostname", lambda: "orion9")
    text = f"on orion9, as alice@orion9, in {home}"
    data = {key: text, "listed": [text], "counts": {text: 1}}
    finding = Finding("a", "info", text, "Fix it.", subject=text, data=data)
    result = wb.load(ROOT / "tests" / "saved" / "format-1" / "cache.json").with_findings([finding])

    clean = "on HOST, as USER@HOST, in ~"
    saved = result.save(tmp_path / "saved.json").read_bytes()
    for content in (saved, result.to_json(), msgspec.json.encode(result.shareable())):
        shared = json.loads(content)["findings"][-1]
        assert shared["message"] == shared["subject"] == clean
        assert shared["data"] == {key: clean, "listed": [clean], "counts": {clean: 1}}


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.slow
def test_a_report_holds_no_home_folder_unless_asked(home, keep):
    model = dense_model(home / "m.onnx")
    out = home / "report"
    assert not wb.report(model, "cpu", out=out, lessons="02", budget=0.1, keep_private=keep).failed
    telling = [file.name for file in out.glob("*.*") if b"people/alice" in file.read_bytes()]
    assert bool(telling) == keep, telling


def test_a_script_still_gets_paths_that_open(home, tmp_path):
    result = wb.prepare(dense_model(home / "m.onnx"), out=home / "out", budget=0.1)
    assert json.loads(result.to_json())["steps"][1]["path"] == result.steps[1].path
    saved = result.save(tmp_path / "saved.json")
    assert b"alice" not in saved.read_bytes() and wb.load(saved) == result
