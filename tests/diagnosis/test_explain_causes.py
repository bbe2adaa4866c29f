"""`explain` names the cause that the text picks out, and every cause where it picks out none."""

import subprocess
import sys

import pytest
from support import RELU, finding, finding_ids, write_model

import workbench as wb

PROGRAM = """import sys, numpy as np, onnxruntime as ort
model, x = sys.argv[1], np.ones((1, 4), np.float32)
session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
"""
NO_KERNEL = (
    "[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : Could not find an implementation for {}(10) node "
    "with name '{}'"
)
NOT_AVAILABLE = (
    "UserWarning: Specified provider '{}' is not in available provider names.Available "
    "providers: 'CPUExecutionProvider'"
)


@pytest.fixture
def output_of(tmp_path):
    """All that a program prints when it ends with that line, on the installed ONNX Runtime."""

    def run(line):
        (tmp_path / "app.py").write_text(PROGRAM + line)
        command = [sys.executable, tmp_path / "app.py", write_model(tmp_path / "m.onnx", RELU)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("providers", "kind", "advice"),
    [
        ('["CudaExecutionProvider"]', "unknown-provider", '"CUDAExecutionProvider"'),
        ('["cpu"]', "unknown-provider", '"CPUExecutionProvider"'),
        ('"CPUExecutionProvider"', "providers-format", "Pass a list"),
        ('"CUDAExecutionProvider"', "providers-format", "Pass a list"),
    ],
)
def test_a_slip_in_providers_is_not_blamed_on_the_wheel(output_of, providers, kind, advice):
    result = wb.explain(output_of(f"ort.InferenceSession(model, providers={providers})"))
    [only] = result.findings
    assert only.id == kind and advice in only.remedy


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("CUDAExecutionProvder", "CUDAExecutionProvider"),
        ("CUADExecutionProvider", "CUDAExecutionProvider"),
        ("TensorRTExecutionProvider", "TensorrtExecutionProvider"),
        ("DirectMLExecutionProvider", "DmlExecutionProvider"),
    ],
)
def test_a_misspelled_provider_gets_its_right_name(given, meant):
    [only] = wb.explain(NOT_AVAILABLE.format(given)).findings
    assert (only.data["wanted"], only.data["meant"]) == (given, meant)


@pytest.mark.parametrize("stem", ["CUDA", "ROCM", "CANN", "Xnnpack", "Nnapi", "ACL", "WebNN"])
def test_a_real_provider_is_not_taken_for_a_misspelled_one(stem):
    result = wb.explain(NOT_AVAILABLE.format(f"{stem}ExecutionProvider"))
    assert finding_ids(result) == {"provider-not-in-build"}


@pytest.mark.parametrize(
    "call",
    [
        "session.run(None, x)",
        "session.run(None, [x])",
        "session.run({'x': x})",
        "session.run({'x': x}, None)",
        "session.run('y', {'x': x})",
        "session(x)",
        "session.predict(x)",
    ],
)
def test_a_wrong_call_of_run_gets_the_right_one(output_of, call):
    [only] = wb.explain(output_of(call)).findings
    assert only.id == "run-arguments" and 'session.run(None, {"name": array})' in only.remedy


def test_a_missing_method_in_the_programs_own_code_is_not_blamed_on_run(output_of):
    assert "run-arguments" not in finding_ids(wb.explain(output_of("[x].keys()")))


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        (
            "[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : Deserialize tensor labels failed."
            "UnpackTensor: the pre-allocate size does not match the size in proto",
            "weights-damaged",
            ["damaged", "string initializer", "1.23"],
        ),
        (
            "!model_path.empty() was false. model_path must not be empty.",
            "external-data-from-bytes",
            ["bytes", "CoreML"],
        ),
        (
            'External data path validation failed for initializer: w. External data path: "w'
            '.bin" (resolved path: "/c/b/h") escapes both model directory: "c/s"',
            "external-data-outside",
            ["outside its folder"],
        ),
        (
            "CUDNN failure 5003: CUDNN_STATUS_EXECUTION_FAILED_CUDART",
            "cudnn-gpu-unsupported",
            ["Volta"],
        ),
        (
            r"providers\dml\dml_provider_factory.cc(132) Exception(2) tid(eff8) C0262002",
            "directml-no-device",
            ["software"],
        ),
        ("QNN graph execute error. Error code: 1009", "qnn-backend", ["already loaded"]),
        (
            NO_KERNEL.format("QuantizeLinear", "t_post_dq_post_dq_q"),
            "optimizer-fault",
            ["optimizer"],
        ),
        (NO_KERNEL.format("Transpose", "Transpose_token_1"), "optimizer-fault", ["optimizer"]),
    ],
)
def test_the_causes_that_a_message_allows_are_named(text, kind, words):
    [only] = wb.explain(text).findings
    assert only.id == kind
    assert all(word in only.message for word in words)


@pytest.mark.parametrize(
    ("operator", "node", "kind"),
    [
        ("QuantizeLinear", "quantize", "optimizer-fault"),
        ("Relu", "another", "optimizer-fault"),
        ("Relu", "own", "no-kernel"),
        ("Max", "_inlfunc_Relu_0", "no-kernel"),
    ],
)
def test_the_model_shows_whether_an_optimizer_made_the_node(tmp_path, operator, node, kind):
    text = "g (float[1, 4] x) => (float[1, 4] y) { [own] y = Relu(x) }"
    model = write_model(tmp_path / "m.onnx", text)
    result = wb.explain(NO_KERNEL.format(operator, node), model=model)
    assert finding_ids(result) & {"optimizer-fault", "no-kernel"} == {kind}
    assert "Quantize again" not in finding(result, kind).remedy
