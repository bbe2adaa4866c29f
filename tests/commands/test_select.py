import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import LOOP, QUICK, RELU, finding, finding_ids, write_model

import workbench as wb

no_nvidia = pytest.mark.skipif(shutil.which("nvidia-smi"), reason="this machine has an NVIDIA GPU")


@pytest.fixture(scope="module")
def everything():
    return wb.select("sample:encoder", **QUICK)


@pytest.mark.webgpu
@pytest.mark.qnn
class TestOnEveryProvider:
    def test_each_provider_ran_where_it_says(self, everything):
        assert set(everything.candidate("cpu").nodes) == {"cpu"}
        for name in ("webgpu", "qnn"):
            each = everything.candidate(name)
            assert (each.status, each.agreement.verdict) == ("ok", "match")
            assert each.nodes[name] > 30 > each.nodes.get("cpu", 0)

    def test_an_emulated_provider_is_not_timed_and_cannot_win(self, everything):
        emulated = [each for each in everything.candidates if each.evidence == "emulated"]
        assert emulated
        for each in emulated:
            assert (each.median_ms, each.ci_ms, each.rounds) == (None, None, ())
            assert everything.winner != each.label

    def test_a_median_lies_in_its_interval(self, everything):
        cpu = everything.candidate("cpu")
        assert cpu.ci_ms[0] <= cpu.median_ms <= cpu.ci_ms[1] and cpu.evidence == "measured"

    @no_nvidia
    @pytest.mark.parametrize("name", ["cuda", "tensorrt"])
    def test_a_listed_provider_without_its_libraries_names_one(self, everything, name):
        if everything.environment.wheel != "onnxruntime-gpu":
            pytest.skip("needs the GPU wheel")
        each = everything.candidate(name)
        assert (each.status, each.nodes, each.median_ms) == ("unavailable", {}, None)
        assert each.reason.split()[2] in each.log and each.remedy


@pytest.mark.qnn
def test_outputs_beyond_the_tolerance_are_wrong():
    result = wb.select(providers="QNNExecutionProvider", tolerance=1e-7, **QUICK)
    assert (result.candidate("qnn").status, result.winner) == ("wrong", "cpu")
    assert "--tolerance" in finding(result, "outputs-differ").remedy


@pytest.mark.qnn
def test_a_provider_that_takes_no_node_has_failed(tmp_path):
    graph = "g (float[3, 3] x) => (float y) { y = Det(x) }"
    qnn = wb.select(write_model(tmp_path / "m.onnx", graph), "qnn", **QUICK).candidate("qnn")
    assert qnn.status == "failed" and "none of the model's nodes" in qnn.reason


def test_a_missing_plugin_names_the_command_that_brings_it(empty_cache):
    result = wb.select(providers="qnn", **QUICK)
    assert result.candidate("qnn").status == "unavailable"
    assert "workbench providers add qnn" in finding(result, "provider-unavailable").remedy


@pytest.mark.slow
def test_a_far_slower_setting_loses(tmp_path):
    layers = " ".join(f"x{n + 1} = Identity(x{n})" for n in range(2000))
    graph = f"g (float[4] x0) => (float[4] y) {{ {layers} y = Relu(x2000) }}"
    raw = wb.Candidate("cpu", {}, {"graph_optimization_level": "ORT_DISABLE_ALL"}, "raw")
    result = wb.select(write_model(tmp_path / "m.onnx", graph), [raw, "cpu"], budget=2)
    assert result.winner == "cpu"
    assert result.candidate("raw").against_fastest.verdict == "slower"


def test_twins_get_labels_of_their_own():
    result = wb.select(providers=[wb.Candidate("cpu"), wb.Candidate("CPU"), "cpu"], **QUICK)
    assert [each.label for each in result.candidates] == ["cpu", "cpu #2"]


@pytest.mark.parametrize(
    "graph",
    [
        LOOP,
        "g (string[2] x, bool[2] b, float16[2] h) => (string[2] y, bool[2] c, float16[2] k) "
        "{ y = Identity(x) c = Not(b) k = Neg(h) }",
        "g (seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }",
        "g (float[1, 2] x) => (seq(map(int64, float)) y) "
        "{ y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }",
        "g () => (float[1] y) { y = Constant<value = float[1] {1}>() }",
    ],
)
@pytest.mark.slow
def test_awkward_types_are_fed_and_compared(tmp_path, graph):
    model = write_model(tmp_path / "模型 {x}" / "m.onnx", graph)
    assert wb.select(model, "cpu", **QUICK).winner == "cpu"


def test_a_random_output_is_left_out_of_the_comparison(tmp_path):
    graph = "g (float[9] x) => (float[9] y, float[9] z) { y = RandomNormalLike(x) z = Neg(x) }"
    result = wb.select(write_model(tmp_path / "m.onnx", graph), "cpu", **QUICK)
    assert result.candidate("cpu").agreement.verdict == "match"
    assert "'y'" in finding(result, "random-outputs").message


def test_a_size_that_no_guess_has_is_taken_from_the_graph(tmp_path):
    graph = "g (float[n] x) => (float[5] y) { y = Reshape(x, s) }"
    model = write_model(tmp_path / "m.onnx", graph, s=np.array([5]))
    assert wb.select(model, "cpu", **QUICK).model.assumed == {"n": 5}
    assert "sizes-assumed" not in finding_ids(wb.select(model, "cpu", dims={"n": 5}, **QUICK))
    with pytest.raises(wb.WorkbenchError, match="you gave 6"):
        wb.select(model, "cpu", dims={"n": 6})


def test_a_model_too_new_for_the_runtime_is_the_models_fault(tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"cannot load m\.onnx.*IR version"):
        wb.select(write_model(tmp_path / "m.onnx", RELU, ir=99))


def test_a_session_is_plain_and_never_falls_back(empty_cache):
    import onnxruntime as ort

    assert type(wb.session()) is ort.InferenceSession
    with pytest.raises(wb.ProviderUnavailableError, match=r'wb.providers\("add", "qnn"\)'):
        wb.session(provider="qnn")


@no_nvidia
def test_a_cuda_session_without_cuda_raises():
    with pytest.raises(wb.ProviderUnavailableError):
        wb.session(provider="cuda")


@pytest.mark.webgpu
@pytest.mark.qnn
def test_sessions_on_plugins_can_be_made_again_and_again():
    code = """import workbench as wb
for name in ("webgpu", "qnn") * 2:
    session = wb.session("sample:refiner", name)
    print(session.get_providers()[0], session.run(None, wb.workload().feeds)[0].shape)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name in ("WebGpu", "QNN"):
        assert done.stdout.count(f"{name}ExecutionProvider (1, 4, 32, 32)") == 2


@pytest.mark.qnn
def test_a_match_that_needs_a_wide_tolerance_is_flagged(tmp_path):
    # In fp16, adding 300 leaves x a resolution of a quarter.
    graph = "g (float[1, 64] x) => (float[1, 64] y) { a = Add(x, w) r = Relu(a) y = Sub(r, w) }"
    model = write_model(tmp_path / "m.onnx", graph, w=np.full((1, 64), 300, np.float32))
    result = wb.select(model, "qnn", tolerance=0.25, **QUICK)
    assert result.candidate("qnn").status == "ok" and "agreement-loose" in finding_ids(result)


@pytest.mark.webgpu
def test_a_session_can_be_asked_to_capture_its_graph():
    code = (
        "import workbench as wb\n"
        "print(wb.session(provider='webgpu', options={'enableGraphCapture': 1}).get_providers())"
    )
    assert "WebGpu" in subprocess.check_output([sys.executable, "-c", code], text=True)
