"""Each program runs alone, under `watch`, and under `run` with a folder from a real `tune`.

Its output, its files and its exit status must be the same all three times.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from programs import (
    PER_REQUEST,
    adopt_first_candidate,
    long_chain,
    program,
    seeded_dropout,
    tune_to_int8,
)
from short_replays import shorten_replays
from support import write_model

import workbench as wb
from workbench.commands.tune.steps import SearchSteps

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="uses fork")]
WORKBENCH = [sys.executable, "-m", "workbench"]
OUR_LINES = re.compile(r"^(tuned\.py|workbench run): .*\n|^.*\[[WE]:onnxruntime.*\n", re.M)


class Case(NamedTuple):
    folder: str  # which tuned folder it runs with
    body: str
    says: str = "tuned m.onnx"  # under `run --verbose`, which shows that the case tests something
    python_flags: tuple[str, ...] = ()


CASES = {
    "a session for each request": Case("reuse", PER_REQUEST, "reused"),
    "a dry run": Case(
        "reuse",
        """
        for n in range(3):
            label = make(1).run(None, x(1, n))[0].argmax()
            if not os.environ.get("DRY_RUN"):
                print(label, file=open("database", "a"))
        """,
        "reused",
    ),
    "an inbox that is emptied": Case(
        "reuse",
        """
        with open("results.csv", "w") as results:
            for name in sorted(os.listdir("inbox")):
                print(name, make(1).run(None, x(1, int(name)))[0].argmax(), file=results)
                os.remove(f"inbox/{name}")
        """,
        "reused",
    ),
    "standard input": Case(
        "reuse",
        "for line in sys.stdin: print(make(1).run(None, x(1, len(line)))[0].argmax())",
        "reused",
    ),
    "an exit status and standard error": Case(
        "reuse", "make(1).run(None, x())\nprint('mine', file=sys.stderr)\nsys.exit(7)"
    ),
    "death by a signal": Case("reuse", "make(1).run(None, x())\nos.kill(os.getpid(), 15)"),
    "threads that each make sessions": Case(
        "reuse",
        """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            print([*pool.map(lambda n: int(make(1).run(None, x(1, n))[0].argmax()), range(20))])
        """,
        "reused",
    ),
    "a provider that does not exist": Case(
        "reuse", "for n in range(3): make(1, providers=['NoSuchExecutionProvider', *CPU])"
    ),
    "a subclass": Case(
        "reuse",
        """
        class Mine(ort.InferenceSession):
            def __init__(self, tag):
                self.tag, options = tag, ort.SessionOptions()
                options.intra_op_num_threads = 1
                super().__init__(MODEL, sess_options=options, providers=CPU)
        print([(s.tag, type(s).__name__, s.run(None, x())[0].argmax()) for s in map(Mine, "ab")])
        """,
        "reused",
    ),
    "a model from bytes": Case(
        "reuse",
        """
        for n in range(3):
            session = make(1, open(MODEL, "rb").read())
            print(session._model_path, len(session._model_bytes), session.run(None, x())[0].sum())
        """,
        "reused",
    ),
    "the first file is deleted, then set_providers": Case(
        "reuse",
        """
        import shutil
        first, second = shutil.copy(MODEL, "first.onnx"), shutil.copy(MODEL, "second.onnx")
        make(1, first).run(None, x())
        os.remove(first)
        session = make(1, second)
        session.set_providers(CPU)
        print(session._model_path, session.run(None, x())[0].argmax())
        """,
        "reused",
    ),
    "fallback is switched off on one of two": Case(
        "reuse",
        """
        first, second = make(1), make(1)
        first.disable_fallback()
        print(first._enable_fallback, second._enable_fallback, make(1)._enable_fallback)
        """,
        "reused",
    ),
    "bindings on sessions that are alive together": Case(
        "reuse",
        """
        sessions = [make(1), make(1)]
        bindings = [session.io_binding() for session in sessions]
        for n, binding in enumerate(bindings):
            binding.bind_cpu_input("x", x(1, n)["x"])
            binding.bind_output("y")
        for session, binding in zip(sessions, bindings):
            session.run_with_iobinding(binding)
        print([binding.copy_outputs_to_cpu()[0].argmax() for binding in bindings])
        """,
        "reused",
    ),
    "a wrong input and a missing file": Case(
        "reuse",
        """
        for attempt in (lambda: make(1).run(None, {}), lambda: make(1, "absent.onnx")):
            try:
                attempt()
            except Exception as error:
                print(type(error).__name__, error)
        """,
        "left absent.onnx alone",
    ),
    "spawned workers": Case(
        "reuse",
        """
        import multiprocessing
        def work(n): return int(make(1).run(None, x(1, n))[0].argmax())
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(work, range(4)))
        """,
        "reused",
    ),
    "a subprocess that starts while sessions are made": Case(
        "reuse",
        """
        import subprocess, threading
        children = []
        def start():
            for _ in range(30):
                children.append(subprocess.Popen(["sh", "-c", "sleep 1; echo late >&2"]))
                time.sleep(0.003)
        (thread := threading.Thread(target=start)).start()
        while thread.is_alive():
            make(1)
        [child.wait() for child in children]
        """,
    ),
    "the parent predicts, frees its session and forks": Case(
        "pooled reuse",
        """
        print(make(2).run(None, x())[0].argmax(), flush=True)
        if child := os.fork():
            print(os.waitpid(child, 0)[1])
        else:
            print(make(2).run(None, x(1, 1))[0].argmax())
        """,
    ),
    "gunicorn with --preload": Case(
        "pooled reuse",
        """
        import socket, subprocess
        def app(environment, start_response):
            start_response("200 OK", [])
            return [b"%d" % make(2).run(None, x(1, len(environment["PATH_INFO"])))[0].argmax()]
        if __name__ != "__main__":
            make(2).run(None, x())
        else:
            listener = socket.create_server(("127.0.0.1", 0))
            words = f"--preload --max-requests 2 --log-level error -b fd://{listener.fileno()}"
            command = [sys.executable, "-B", "-m", "gunicorn", *words.split(), "app:app"]
            server = subprocess.Popen(command, pass_fds=[listener.fileno()])
            try:
                for n in range(5):
                    # A worker that cannot exit would keep the next one waiting for 30 s.
                    with socket.create_connection(listener.getsockname(), 20) as client:
                        client.sendall(b"GET /%s HTTP/1.0\\r\\n\\r\\n" % (b"a" * n))
                        print(client.makefile().read().split()[-1])
            finally:
                server.terminate()
                server.wait()
        """,
        "reused",
    ),
    "a seeded Dropout in training mode": Case(
        "dropout",
        "for n in range(3): print(make(1).run(None, x())[0].nonzero()[1].tolist())",
        "m.onnx",
    ),
    "numpy on denormal numbers": Case(
        "denormals",
        """
        make().run(None, x())
        tiny = np.array([1e-40, 3e-40], np.float32)
        np.save("shares.npy", tiny / tiny.sum())
        """,
        "denormals as zero is not applied",
    ),
    "run_async": Case(
        "one thread",
        """
        import threading
        session, done, feeds = make(), threading.Event(), x()
        session.run_async(None, feeds, lambda y, _, why: (print(y[0].sum(), why), done.set()), 0)
        done.wait()
        time.sleep(0.1)
        """,
        "run_async",
    ),
    "options are read back": Case(
        "one thread",
        """
        options = make().get_session_options()
        print(options.intra_op_num_threads, options.graph_optimization_level)
        print(ort.InferenceSession(MODEL).get_session_options().intra_op_num_threads)
        """,
    ),
    "python -E": Case("one thread", "print(make().run(None, x())[0].sum())", "-E", ("-E",)),
    "no session at all": Case("one thread", "print('nothing to do')", "no session was seen"),
    "its own threads, optimization level and deterministic compute": Case(
        "int8",
        """
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.use_deterministic_compute = 3, True
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        session = ort.InferenceSession(MODEL, options, CPU)
        print(session._sess.session_options.intra_op_num_threads, session.run(None, x())[0])
        """,
        "intra_op_num_threads is 3 here",
    ),
    "an override of a dimension": Case(
        "int8",
        """
        options = ort.SessionOptions()
        options.add_free_dimension_override_by_name("n", 2)
        session = ort.InferenceSession(MODEL, options, CPU)
        print(session.get_inputs()[0].shape, session.run(None, x(2))[0])
        """,
        "the size of n is 2",
    ),
    "an override by denotation": Case(
        "int8",
        """
        options = ort.SessionOptions()
        options.add_free_dimension_override_by_denotation("DATA_BATCH", 2)
        print(ort.InferenceSession(MODEL, options, CPU).run(None, x(2))[0])
        """,
        "the size of DATA_BATCH is 2",
    ),
    "disabled optimizers": Case(
        "int8",
        """
        session = ort.InferenceSession(MODEL, None, CPU, disabled_optimizers=["MatMulAddFusion"])
        print(session.run(None, x())[0])
        """,
        "disabled_optimizers is MatMulAddFusion",
    ),
    "a library reads the model's path and metadata": Case(
        "int8",
        """
        import shutil
        session = ort.InferenceSession(MODEL, providers=CPU, enable_fallback=0)
        shutil.copy(session._model_path, "saved.onnx")
        about = session.get_modelmeta()
        print(session._model_path, session._enable_fallback, about.producer_name)
        print(about.custom_metadata_map, [(p.name, p.type, p.shape) for p in session.get_outputs()])
        session.set_providers(CPU)
        print(session.run(None, x())[0])
        """,
    ),
    "inputs ten times the range that was checked": Case(
        "int8",
        "s = make()\nfor n in range(3): print(s.run(None, {'x': 10 * x(4, n)['x']})[0])",
        "far outside",
    ),
    "inputs a hundredth of that range": Case(
        "int8", "print(make().run(None, {'x': x(4)['x'] / 100})[0])", "far outside"
    ),
    "bound inputs, whose range cannot be seen": Case(
        "int8",
        """
        session = make()
        binding, array = session.io_binding(), 10 * x(4)["x"]
        binding.bind_input("x", "cpu", 0, np.float32, array.shape, array.ctypes.data)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        print(binding.copy_outputs_to_cpu()[0])
        """,
        "cannot be checked",
    ),
    "it saves its optimized model": Case(
        "int8",
        """
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = "optimized.onnx"
        ort.InferenceSession(MODEL, options, CPU)
        """,
        "other arguments",
    ),
}

ON_CUDA = """
    def on_device(value):
        return ort.OrtValue.ortvalue_from_numpy(np.full((1, 64), value, "f"), "cuda")
    def cuda(**options): return make(providers=[("CUDAExecutionProvider", options)])
"""
CUDA_CASES = {
    "another device, a limit on memory, and the CPU": """
    for session in (cuda(device_id=1, gpu_mem_limit=2**30), make()):
        options = session.get_provider_options().get("CUDAExecutionProvider", {})
        print(session.get_providers(), options.get("device_id"), options.get("gpu_mem_limit"))
    session.run(None, x())
    """,
    "a stream of its own": """
    import ctypes
    runtime, stream = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
    runtime.cudaStreamCreateWithFlags(ctypes.byref(stream), 1)
    for request in range(8):
        session = cuda(has_user_compute_stream="1", user_compute_stream=str(stream.value))
        source, fed, answer = on_device(request / 4), on_device(0), on_device(0)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", fed)
        binding.bind_ortvalue_output("y", answer)
        ends = [ctypes.c_void_p(value.data_ptr()) for value in (fed, source)]
        runtime.cudaMemcpyAsync(*ends, ctypes.c_size_t(256), 3, stream)
        session.run_with_iobinding(binding)
        runtime.cudaStreamSynchronize(stream)
        print(answer.numpy().sum())
    """,
    "graph capture in a session for each request": """
    kept = []
    for request in range(8):
        session, fed, answer = cuda(enable_cuda_graph="1"), on_device(request / 4), on_device(0)
        kept += [fed, answer]
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", fed)
        binding.bind_ortvalue_output("y", answer)
        session.run_with_iobinding(binding)
        print(answer.numpy().sum())
    """,
    "a host buffer that is freed once it is bound": """
    import mmap
    session = cuda()
    binding = session.io_binding()
    for request in range(3):
        memory = mmap.mmap(-1, 2**16)
        address = np.frombuffer(memory, np.float32).ctypes.data
        binding.bind_input("x", "cpu", 0, np.float32, (4, 64), address)
        memory.close()
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        print(binding.copy_outputs_to_cpu()[0].sum())
    """,
}

OPTIMUM = """
import sys
from optimum.onnxruntime import ORTModelForFeatureExtraction, pipeline
from transformers import AutoTokenizer
name = "Xenova/all-MiniLM-L6-v2"
model = ORTModelForFeatureExtraction.from_pretrained(name, subfolder="onnx", file_name="model.onnx")
embed = pipeline("feature-extraction", model=model, tokenizer=AutoTokenizer.from_pretrained(name))
for text in ("a short one", "and a somewhat longer one", "the third"):
    vector = embed(text)[0][0]
    print(vector.index(max(vector)))
model.save_pretrained("saved")
"""


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str
    files: dict[str, bytes]


def outcome_of(prefix, command, folder):
    """In a new folder, which holds the script and an inbox."""
    work = folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    (work / "inbox").mkdir(parents=True)
    for name in "123":
        (work / "inbox" / name).touch()
    shutil.copy(command[-1], work)
    done = subprocess.run(
        [*prefix, *command],
        cwd=work,
        env=os.environ | {"DRY_RUN": "1"},
        input="one\nand two\n",
        capture_output=True,
        text=True,
        timeout=120,
    )
    files = {str(f.relative_to(work)): f.read_bytes() for f in work.rglob("*") if f.is_file()}
    return Outcome(done.returncode, done.stdout, done.stderr, files)


def check_alone_and_watched(command, folder):
    alone = outcome_of([], command, folder)
    assert "Traceback" not in alone.errors
    alone = alone._replace(errors=OUR_LINES.sub("", alone.errors))
    watched = outcome_of([*WORKBENCH, "watch", "--out", folder / "rec", "--"], command, folder)
    errors, answer, _ = OUR_LINES.sub("", watched.errors).partition("app.py ran for")
    assert answer and watched._replace(errors=errors) == alone
    return alone


def check_run(alone, tuned, command, folder):
    """Gives what `run` said."""
    ran = outcome_of([*WORKBENCH, "run", tuned, "--verbose", "--"], command, folder)
    assert ran._replace(errors=OUR_LINES.sub("", ran.errors)) == alone
    return ran.errors


@pytest.fixture(scope="module")
def tuned_folder(tmp_path_factory):
    """For a name: a model, and the folder that `tune` wrote for it."""

    def of_program(folder, model, body):
        command = program(folder, body, model=model)
        with pytest.MonkeyPatch.context() as patch:
            shorten_replays(patch)
            tuning = wb.tune(providers="cpu", command=command, out=folder / "t", budget=1)
        assert ("sessions reused" in tuning.steps) == (folder.name[:7] != "dropout")

    def of_model(folder, model, stage, name):
        def only_that_step(steps):
            return [lambda best: [s for s in getattr(steps, stage)(best) if s.name == name]]

        with pytest.MonkeyPatch.context() as patch:
            adopt_first_candidate(patch)
            patch.setattr(SearchSteps, "stages", property(only_that_step))
            assert wb.tune(model, "cpu", out=folder / "t", budget=5).steps == (name,)

    def make(name):
        folder = tmp_path_factory.mktemp(name.replace(" ", "_"))
        write = seeded_dropout if name == "dropout" else long_chain
        model = write(folder / "m.onnx")
        if name in ("reuse", "dropout"):
            of_program(folder, model, PER_REQUEST)
        elif name == "pooled reuse":
            # Had the search time for one thread, there would be no pool for a fork to lose.
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(
                    "workbench.commands.tune.program.steps.ProgramSteps._pooled", lambda *_: []
                )
                of_program(folder, model, PER_REQUEST.replace("make(1)", "make(2)"))
        elif name == "int8":
            tune_to_int8(model, folder / "t")
        elif name == "one thread":
            of_model(folder, model, "threads", "1 thread")
        else:
            graph = "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"
            weight = np.where(np.eye(64), 1, 1e-40).astype(np.float32)
            of_model(folder, write_model(model, graph, w=weight), "denormals", "denormals as zero")
        return model, folder / "t"

    return functools.cache(make)


@pytest.mark.parametrize("name", CASES)
def test_a_program_is_the_same_alone_watched_and_tuned(name, tuned_folder, tmp_path):
    case = CASES[name]
    model, tuned = tuned_folder(case.folder)
    python, script = program(tmp_path, case.body, model=model)
    command = [python, *case.python_flags, script]
    alone = check_alone_and_watched(command, tmp_path)
    assert case.says in check_run(alone, tuned, command, tmp_path)


@pytest.fixture(scope="module")
def tuned_for_cuda(stand_in_variables, tmp_path_factory):
    """A model, and the folder that `tune` wrote for it on the stand-in for CUDA."""
    folder = tmp_path_factory.mktemp("cuda")
    model = long_chain(folder / "m.onnx")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in stand_in_variables.items():
            patch.setenv(name, value)
        patch.setenv("STAND_IN_LOG", str(folder / "cuda.log"))
        adopt_first_candidate(patch)
        patch.setattr(SearchSteps, "stages", property(lambda steps: [steps.optimization]))
        assert wb.tune(model, "cuda", out=folder / "of model", budget=5).steps
    return model, folder / "of model"


@pytest.mark.stand_in
@pytest.mark.parametrize("name", CUDA_CASES)
def test_a_cuda_program_is_the_same_with_the_folder_of_its_model_or_its_own(
    name, cuda, tuned_for_cuda, tmp_path
):
    model, of_model = tuned_for_cuda
    command = program(tmp_path, ON_CUDA + CUDA_CASES[name], model=model)
    alone = check_alone_and_watched(command, tmp_path)
    assert alone.status == 0
    of_program = tmp_path / "of program"
    tuning = wb.tune(tmp_path / "rec", "cuda", out=of_program, budget=0.1)
    assert "sessions reused" not in tuning.steps
    for tuned in (of_model, of_program):
        assert "m.onnx" in check_run(alone, tuned, command, tmp_path)


@pytest.mark.torch
@pytest.mark.network
def test_an_optimum_pipeline_saves_its_own_model(tmp_path):
    python = os.getenv("TORCH_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import optimum"], capture_output=True).returncode:
        why = "needs optimum-onnx beside PyTorch"
        if os.getenv("CI"):
            pytest.fail(why)
        pytest.skip(why)
    script = tmp_path / "app.py"
    script.write_text(OPTIMUM)
    command = [python, "-W", "ignore", str(script)]
    subprocess.run(command, cwd=tmp_path, check=True)  # Only the first run downloads.
    alone = check_alone_and_watched(command, tmp_path)
    assert {Path(name).name for name in alone.files} >= {"model.onnx", "config.json"}
    with pytest.MonkeyPatch.context() as patch:
        adopt_first_candidate(patch)
        patch.setattr("workbench.commands.tune.program.steps.ProgramSteps._pooled", lambda *_: [])
        patch.setattr(SearchSteps, "optimization", lambda *_: [])
        patch.setattr(SearchSteps, "precompiled", lambda *_: [])
        tuning = wb.tune(tmp_path / "rec", "cpu", out=tmp_path / "tuned", budget=100)
    assert tuning.steps == ("fused",)
    assert "tuned model.onnx" in check_run(alone, tmp_path / "tuned", command, tmp_path)
