"""`tune --rerun` measures the whole program, and compares all that it writes."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from programs import PER_REQUEST, long_chain, program
from short_replays import shorten_replays
from support import finding, finding_ids

import workbench as wb
from workbench.commands.tune.program.outputs import compare_content

IS_TUNED = """
    IS_TUNED = "WORKBENCH_TUNED" in os.environ
"""


def saved(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("plain", "tuned", "is_changed", "is_partly_unseen"),
    [
        (["sentiment: good"] * 2, "sentiment: bad", True, False),
        (["duration 12 s"] * 2, "duration 13 s", True, False),
        (["at 10:00:01 cat", "at 10:00:07 cat"], "at 10:00:04 cat", False, True),
        (["at 10:00:01 cat", "at 10:00:07 cat"], "at 10:00:04 dog", True, True),
        (['{"ms":1.5,"n":3}', '{"ms":2.5,"n":3}'], '{"ms":0.5,"n":4}', True, True),
        (["a\nb"] * 2, "b\na", True, False),
        (["a\nb", "b\na"], "b\na", False, True),
        (["a\nb", "b\na"], "b\nc", True, True),
        (["a\nb"] * 2, "a\nb\nc", True, False),
        (["a\nb"] * 2, "a", True, False),
        (["a\nretry\nb", "a\nb"], "a\nb", False, True),
        (["a\nretry\nb", "a\nb"], "b\na", True, True),
        (["0.12345"] * 2, "0.12346", False, False),
        (["0.12345"] * 2, "0.12445", True, False),
        (["0.5"] * 2, "0.6", True, False),
        (["[0.5 0.5]"] * 2, "[nan nan]", True, False),
        (["id 1000001"] * 2, "id 1000002", True, False),
        (["caf\xe9"] * 2, "caf\xe8", True, False),
        ([b"\0a", b"\0a"], b"\0b", True, False),
        ([b"\0a", b"\0b"], b"\0c", False, True),
        ([saved(np.float32([1, 2]))] * 2, saved(np.float32([1, 2.00001])), False, False),
        ([saved(np.float32([1, 2]))] * 2, saved(np.float32([1, 2.1])), True, False),
    ],
)
def test_only_what_differs_between_plain_runs_is_masked(plain, tuned, is_changed, is_partly_unseen):
    def content(given):
        return given if isinstance(given, bytes) else given.encode("latin-1")

    difference = compare_content([*map(content, plain)], [content(tuned)])
    assert bool(difference.changed) == is_changed
    assert bool(difference.unseen) == is_partly_unseen


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A model, and the recording of a program that makes it again and again."""
    folder = tmp_path_factory.mktemp("recorded")
    model = long_chain(folder / "m.onnx")
    wb.watch(program(folder, PER_REQUEST, model=model), out=folder / "rec")
    return model, folder / "rec"


@pytest.fixture
def rerun(recorded, tmp_path, monkeypatch):
    def tune(body, **more):
        command = program(tmp_path, IS_TUNED + PER_REQUEST + body, model=recorded[0])
        return wb.tune(recorded[1], "cpu", command=command, rerun=True, budget=0.1, **more)

    monkeypatch.chdir(tmp_path)
    shorten_replays(monkeypatch)
    return tune


@pytest.mark.slow
def test_it_is_measured_here_with_todays_variables_and_a_plain_run_is_last(rerun, monkeypatch):
    monkeypatch.setenv("TODAY", "yes")
    body = """
    print("took", time.perf_counter(), file=sys.stderr)
    print(os.environ["TODAY"], file=open("log", "a"))
    open(os.getcwd() + ".last", "w").write(str(IS_TUNED))
    """
    tuning = rerun(body)
    assert (tuning.program.evidence, tuning.steps) == ("measured", ("sessions reused",))
    assert tuning.speedup == pytest.approx(
        tuning.program.before.wall_ms / tuning.program.after.wall_ms
    )
    assert Path("log").read_text() == "yes\n" * 7
    assert Path(f"{Path.cwd()}.last").read_text() == "False"
    unseen = finding(tuning, "output-not-compared").data["unseen"]
    assert unseen["standard error"].startswith("1 of its 2 words")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "changed"),
    [
        ("print('sentiment of Jane:', IS_TUNED)", {"standard output": "line 41"}),
        (
            "print('Jane', IS_TUNED, file=open('Jane.csv', 'w'))",
            {"the files that it writes": "1 of them"},
        ),
        ("sys.exit(3 * IS_TUNED)", {"the exit status": "a tuned run"}),
    ],
)
def test_settings_that_change_the_output_are_dropped_and_it_is_not_quoted(rerun, body, changed):
    tuning = rerun(f"    {body}")
    assert tuning.steps == ()
    assert finding(tuning, "program-output-changed").data == {"changed": changed}
    assert b"Jane" not in tuning.to_json() and "recipe-ready" not in finding_ids(tuning)
    assert "MODELS = []" in Path(tuning.recipe).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "why"), [("sys.exit(4)", "status 4"), ("time.sleep(60)", "--timeout")]
)
def test_a_command_that_fails_or_never_ends_is_started_once_and_the_estimate_stays(
    rerun, body, why
):
    tuning = rerun(f"    print(1, file=open('starts', 'a'), flush=True)\n    {body}", timeout=5)
    assert why in finding(tuning, "rerun-failed").data["reason"]
    assert Path("starts").read_text() == "1\n"
    assert (tuning.program.evidence, tuning.steps) == ("estimated", ("sessions reused",))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["pipe", "file"])
def test_every_run_gets_all_of_standard_input(recorded, brief_cli, tmp_path, source):
    body = PER_REQUEST + "    print(len(sys.stdin.read()), file=open('lengths', 'a'))"
    words = ["--rerun", "--json", "--provider", "cpu", "--budget", "0.1"]
    command = program(tmp_path, body, model=recorded[0])
    text = "x" * 200_000
    (tmp_path / "given").write_text(text)
    with (tmp_path / "given").open() as file:
        given = {"input": text} if source == "pipe" else {"stdin": file}
        done = brief_cli("tune", *words, "--", *command, cwd=tmp_path, **given)
    assert json.loads(done.stdout)["program"]["evidence"] == "measured"
    assert (tmp_path / "lengths").read_text().split() == ["200000"] * 8
