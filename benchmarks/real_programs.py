"""Is `tune` as good as an expert? Ten programs, each timed alone, tuned by hand and under `run`.

    python benchmarks/real_programs.py FOLDER [NAME…] [--lossless] [--rounds N] [--olive PYTHON]

Each program is recorded once on its seen inputs, and tuned with `--max-changed 2%` and nothing
else; with `--lossless`, with no option at all. It is then timed in turns, and its task is checked,
on inputs that were not recorded. FOLDER gets the models, the inputs and a Python for the programs;
see exports.py. The workbench is used only through its command. With a Python that has `olive-ai`,
ResNet-50 and the server are also timed with the models that Olive's own passes make.
"""

import argparse
import json
import os
import random
import re
import signal
import socket
import statistics
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import NamedTuple

from exports import exported

REAL = Path(__file__).absolute().with_name("real")
WORKBENCH = [sys.executable, "-m", "workbench"]
PYTHON = "python/bin/python"  # in FOLDER


class Program(NamedTuple):
    title: str
    script: str
    inputs: str  # a function of make_inputs.py
    task: str  # a function of tasks.py, and its arguments
    by_hand: str  # further arguments, with which it uses what by_hand.py made
    exports: str = ""
    makes: str = ""  # functions of make_models.py
    arguments: str = ""
    hand_variables: dict[str, str] = {}


FOUR_BITS = "models/smol_4bit/model.onnx"
OCR_BY_HAND = '--params {"EngineConfig.onnxruntime.enable_cpu_mem_arena":true}'
PROGRAMS = {
    "whisper": Program(
        "Whisper tiny", "transcribe.py", "recordings", "words",
        "--encoder by_hand/encoder.onnx --decoder by_hand/decoder.onnx --stop-spinning",
        exports="whisper", makes="piper mel_filters", hand_variables={"OPENBLAS_NUM_THREADS": "1"},
    ),
    "smol": Program(
        "SmolLM2-135M", "chat.py", "questions", "perplexity models/smol/model.onnx",
        "--model by_hand/smol.onnx", exports="smol",
    ),
    "smol_4bit": Program(
        "SmolLM2-135M, 4-bit", "chat.py", "questions", f"perplexity {FOUR_BITS}",
        "--model by_hand/smol_4bit.onnx", exports="smol", makes="smol_4bit",
        arguments=f"--model {FOUR_BITS}",
    ),
    "resnet": Program(
        "ResNet-50", "classify.py", "photographs", "labels", "--model by_hand/resnet.onnx",
        exports="resnet",
    ),
    "rerank": Program(
        "A reranking server", "rerank_server.py", "searches", "best_passage",
        "--model by_hand/rerank.onnx --threads 1", exports="rerank",
    ),
    "piper": Program(
        "Piper", "speak.py", "sentences", "spectrum", "--model by_hand/piper.onnx", makes="piper"
    ),
    "forest": Program(
        "A random forest, row by row", "predict_rows.py", "rows", "labels", "", makes="forest"
    ),
    "embed": Program(
        "FastEmbed", "find_similar.py", "passages", "neighbours", "--model by_hand/embed",
        makes="embed",
    ),
    "ocr": Program("RapidOCR", "read_pages.py", "pages", "characters", OCR_BY_HAND),
    "files": Program("Magika", "identify_files.py", "files", "labels", "--model by_hand/files"),
}  # fmt: skip

WITH_OLIVE = ("resnet", "rerank")


class Way(NamedTuple):
    """One way to start a program."""

    name: str
    prefix: list[str] = []
    arguments: str = ""
    variables: dict[str, str] = {}


class Ran(NamedTuple):
    work_seconds: float  # after start-up
    whole_seconds: float
    printed: str


def once(marker: str, *command: str | Path) -> None:
    """Run a step of the preparation, unless it was done before."""
    done = Path("done", marker)
    if not done.exists():
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        done.parent.mkdir(exist_ok=True)
        done.touch()


def prepare(name: str, program: Program) -> None:
    if not Path(PYTHON).exists():
        venv.create("python", with_pip=True)
    once("requirements", PYTHON, "-m", "pip", "install", "-r", REAL / "requirements.txt")
    for model in program.exports.split():
        exported(model, Path("models"))
    for model in program.makes.split():
        once(f"model-{model}", PYTHON, REAL / "make_models.py", model)
    once(f"inputs-{program.inputs}", PYTHON, REAL / "make_inputs.py", program.inputs)
    if "by_hand/" in program.by_hand:
        once(f"by-hand-{name}", PYTHON, REAL / "by_hand.py", name)


def run(program: Program, way: Way, inputs: str, further: str = "") -> Ran:
    file = f"data/{program.inputs}/{inputs}.txt"
    arguments = f"{program.arguments} {way.arguments} {further}".split()
    command = [*way.prefix, PYTHON, str(REAL / "programs" / program.script), *arguments]
    environment = os.environ | way.variables
    if program.script.endswith("server.py"):
        return serve(command, environment, file)
    return timed([*command, file], environment)


def timed(command: list[str], environment: dict[str, str]) -> Ran:
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    whole_seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    return Ran(float(re.search(r"worked for (\S+) s", done.stderr)[1]), whole_seconds, done.stdout)


def serve(command: list[str], environment: dict[str, str], searches: str) -> Ran:
    """Start the server, send it the searches, and stop it as Ctrl+C does."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*command, "--port", port], env=environment, start_new_session=True, **quiet
    ) as server:
        try:
            while not is_listening(int(port)):
                if server.poll() is not None:
                    sys.exit("The server did not start.")
                time.sleep(0.05)
            clients = [PYTHON, str(REAL / "programs" / "rerank_clients.py"), searches]
            ran = timed([*clients, "--port", port], environment)
            return ran._replace(whole_seconds=time.perf_counter() - start)
        finally:
            os.killpg(server.pid, signal.SIGINT)


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def tune(name: str, program: Program, options: list[str]) -> tuple[str, float]:
    """Record the program and tune it. Return the tuned folder, and the seconds of `tune`."""
    recording = f"recordings/{name}"
    folder = f"tuned/{name}{'' if options else '-lossless'}"
    run(program, Way("watch", [*WORKBENCH, "watch", "--out", recording, "--"]), "seen")
    start = time.perf_counter()
    command = [*WORKBENCH, "tune", recording, "--out", folder, "--json", *options]
    answer = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    Path(f"{folder}.json").write_bytes(answer)
    return folder, time.perf_counter() - start


def task_after(name: str, program: Program, way: Way) -> str:
    """Run the program on all unseen inputs, and compare its task with that of the original."""
    files = []
    for each in (Way("alone"), way):
        file = Path("answers", f"{name}-{each.name}.jsonl")
        file.parent.mkdir(exist_ok=True)
        further = f"--no-noise --out {file.with_suffix('')}" if name == "piper" else ""
        if each.name == "run" or not file.exists():
            file.write_text(run(program, each, "unseen", further).printed, "utf-8")
        files.append(file)
    task, *arguments = program.task.split()
    command = [PYTHON, REAL / "tasks.py", task, *files, *arguments]
    return subprocess.check_output(command, text=True).strip()


def measure(name: str, rounds: int, is_lossless: bool, olive: str | None) -> None:
    program = PROGRAMS[name]
    prepare(name, program)
    folder, tuning_seconds = tune(name, program, [] if is_lossless else ["--max-changed", "2%"])
    ways = [Way("alone"), Way("run", [*WORKBENCH, "run", folder, "--"])]
    if not is_lossless:
        ways.insert(1, Way("hand", [], program.by_hand, program.hand_variables))
    if olive and name in WITH_OLIVE:
        once(f"olive-{name}", olive, REAL / "with_olive.py", name)
        ways.append(Way("olive", [], f"--model olive/{name}.onnx"))

    turns = []
    for seed in range(rounds):
        order = random.Random(seed).sample(ways, len(ways))
        turns.append({way.name: run(program, way, "timed") for way in order})
    gains = {}
    for way in ways[1:]:
        pairs = [(turn["alone"], turn[way.name]) for turn in turns]
        work = statistics.median(old.work_seconds / new.work_seconds for old, new in pairs)
        whole = statistics.median(old.whole_seconds / new.whole_seconds for old, new in pairs)
        gains[way.name] = f"{work:.2f}× ({whole:.2f}×)"
    if "olive" in gains:
        task = task_after(name, program, ways.pop())
        print(f"| {program.title}, by Olive | | {gains.pop('olive')} | {task} | | |")
    steps = json.loads(Path(f"{folder}.json").read_bytes())["steps"]
    task = task_after(name, program, ways[-1])
    cells = [program.title, *gains.values(), task, f"{tuning_seconds:.0f} s", "; ".join(steps)]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--lossless", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--olive", type=os.path.abspath)
    args = parser.parse_args()

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    args.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(args.folder)
    columns = ["Program", "By hand", "With `run`", "Its task", "`tune` took", "Steps"]
    if args.lossless:
        columns.remove("By hand")
    print("|", " | ".join(columns), "|")
    print("|---" * len(columns) + "|", flush=True)
    for name in args.names:
        measure(name, args.rounds, args.lossless, args.olive)


if __name__ == "__main__":
    main()
