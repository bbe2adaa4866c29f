"""The structure of errors and logs. Each text was written around ONNX Runtime's key phrase."""

import json
import random
import re
import string
import textwrap

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import finding, finding_ids

import workbench as wb
from workbench.diagnosis.known import catalogue, families, kind_of
from workbench.diagnosis.logs.messages import compiled
from workbench.diagnosis.logs.narrowing import NARROWERS
from workbench.diagnosis.logs.wording import GIVE_THE_MODEL, filled

SYMPTOMS = [entry.symptom for entry in catalogue()]
PATTERNS = [pattern for symptom in SYMPTOMS for pattern in symptom.patterns]
FAIL = "onnxruntime.capi.onnxruntime_pybind11_state.Fail: [ONNXRuntimeError] : 1 : FAIL : "
IN_NODE = (
    f"{FAIL}Non-zero status code returned while running {{}} node. Name:'{{}}' Status Message: "
)
DRIVER = (
    f"{FAIL}/onnxruntime_src/onnxruntime/core/providers/cuda/cuda_call.cc:1 CUDA failure 35: old "
    "; GPU=0"
)


def logged(level, text):
    return (
        f"2030-01-02 03:04:05.678901234 [{level}:onnxruntime:Default, some_long_file_name.cc:100 "
        f"SomeFunction] {text}"
    )


UNUSED = logged("W", "Removing initializer 'w'. It is not used by any node and should be removed.")


def shown(result):
    return " ".join(f"{each.message} {each.remedy}" for each in result.findings)


def test_the_fields_of_an_error():
    inner = "Non-zero status code returned while running Conv node. Name:'a/b c' Status Message: "
    text = (
        IN_NODE.format("Loop", "outer")
        + inner
        + (
            r"D:\src\onnxruntime\core\providers\cuda\nn\conv.cc:77 CUDNN failure 3000: "
            "CUDNN_STATUS_NOT_SUPPORTED for tensor(float16) {2,3,8} with cuDNN 9.1"
        )
    )
    [error] = wb.explain(text).errors
    assert (error.status, error.phase, error.provider) == ("FAIL", "run", "cuda")
    assert (error.operator, error.node, error.source) == ("Conv", "a/b c", "conv.cc:77")
    assert (error.shapes, error.types, error.versions) == (
        ((2, 3, 8),),
        ("float16",),
        ("cuDNN 9.1",),
    )
    assert error.platform == "Windows" and error.ended_the_run
    assert str(error.vendor) == "cuDNN error 3000 (CUDNN_STATUS_NOT_SUPPORTED)"


def test_the_fields_are_saved(tmp_path):
    result = wb.explain(DRIVER)
    assert wb.load(result.save(tmp_path / "e.json")).errors == result.errors


@pytest.mark.parametrize(
    "prefix",
    [
        "ml_server-1  | {}",
        "Jan  2 03:04:05 box python3[812]: {}",
        "2030-01-02T03:04:05.1234567Z {}",
        "2030-01-02T03:04:05.123Z stderr F {}",
        "test\tRun it\t2030-01-02T03:04:05.1234567Z {}",
        "#12 3.456 {}",
        "[rank0]: {}",
        "E       {}",
        "│ {:<40} │",
        "ml  |          │ {:<40} │",
        None,
    ],
)
def test_a_wrapped_error_is_read_behind_any_prefix(prefix):
    text = (
        FAIL + "Load model from m.onnx failed: Unsupported model IR version: 15, max supported IR "
        "version: 12"
    )

    def wrap(line):
        if prefix is None:
            return json.dumps({"log": f"{line}\n"})
        return prefix.format(line)

    result = wb.explain("\n".join(map(wrap, ["starting", *textwrap.wrap(text, 60)])))
    assert finding(result, "ir-too-new").data["most"] == 12
    assert [(each.line, each.ended_the_run) for each in result.errors] == [(2, True)]


def test_on_a_mac_the_cuda_warning_is_harmless_and_coreml_ended_the_run():
    lines = [
        "app.py:9: UserWarning: Specified provider 'CUDAExecutionProvider' is not in available "
        "provider names.Available providers: 'CoreMLExecutionProvider, CPUExecutionProvider'",
        logged(
            "W",
            "number of partitions supported by CoreML: 86 number of nodes in the graph: 1577 "
            "number of nodes supported by CoreML: 102",
        ),
        IN_NODE.format("CoreML_1", "CoreMLExecutionProvider_CoreML_1")
        + "Error executing model: no",
    ]
    result = wb.explain("\n".join(lines))
    assert result.headline.startswith("The error at line 3 ended the run.")
    assert [(each.id, each.severity) for each in result.findings] == [
        ("coreml-run-failed", "error"),
        ("provider-not-in-build", "info"),
        ("coreml-partitions", "info"),
    ]
    assert "harmless" in result.findings[1].message and "ninstall" not in shown(result)


@pytest.mark.parametrize(
    "last",
    [
        f"{FAIL}the flux is odd",
        "FAIL : builder.cc:7 Build the flux is odd",
        "KeyError: 'flux'",
        "Error: flux",
    ],
)
def test_an_unknown_last_error_is_said_first_and_not_hidden_by_harmless_ones(last):
    result = wb.explain(f"{UNUSED}\n{last}")
    assert result.headline.startswith("The cause of the error at line 2 is not known.")
    assert [each.id for each in result.findings] == ["unrecognised", "unused-weights"]
    assert "flux" in result.findings[0].message


def test_an_unknown_error_gets_what_is_true_of_it():
    result = wb.explain(
        IN_NODE.format("TRTKernel_g", "TensorrtExecutionProvider_7") + "the flux is odd"
    )
    [found] = result.findings
    assert not result.recognised and found.message.startswith(
        "TensorRT failed during a run, in the"
    )
    assert "the flux is odd" in found.message and "CPU provider" in found.remedy


def test_an_unknown_warning_is_not_called_an_error():
    [found] = wb.explain(logged("W", "the flux is odd")).findings
    assert found.severity == "info" and "not an error" in found.message


@pytest.mark.parametrize(
    "after",
    [
        "\nThe above exception was the direct cause of the following exception:\n\nRuntimeError: "
        "no model",
        "Aborted (core dumped)",
    ],
)
def test_the_error_behind_a_wrapper_or_an_abort_ended_the_run(after):
    result = wb.explain(f"{DRIVER}\n{after}")
    assert finding_ids(result) == {"driver-too-old"} and result.errors[0].ended_the_run


def test_the_source_that_a_traceback_quotes_is_no_message():
    text = f"""Traceback (most recent call last):
  File "app.py", line 3, in main
    check("Unexpected input data type")
│ ❱ 222 │ print("Falling back to ['a'] and retrying") │
{DRIVER}"""
    assert finding_ids(wb.explain(text)) == {"driver-too-old"}


def test_tensorrts_own_lines_give_the_reason_for_a_failed_build():
    failed = f"{FAIL}TensorRT EP could not build Engine for fused node: TRTKernel_0"
    known = logged(
        "E", "[TRT] Error Code 10: Internal Error (Could not find any implementation for node a.)"
    )
    assert [each.id for each in wb.explain(f"{known}\n{failed}").findings] == [
        "tensorrt-no-tactic",
        "tensorrt-build-failed",
    ]
    [found] = wb.explain(f"{logged('E', '[TRT] the flux is odd')}\n{failed}").findings
    assert "line 1, may hold the reason: [TRT] the flux is odd" in found.message


@pytest.mark.parametrize(
    "text",
    [
        'LoadLibrary failed with error 126 loading "onnxruntime_providers_openvino.dll"',
        'LoadLibrary failed with error 127 loading "onnxruntime_providers_openvino.dll"',
        "libonnxruntime_providers_migraphx.so with error: libamdhip64.so.6: cannot open shared "
        "object file",
        "libQnnHtp.so: cannot open shared object file",
        "libfoo.so.1: cannot open shared object file",
        "Failed to create OpenVINOExecutionProvider.",
        "Specified provider 'DmlExecutionProvider' is not in available provider names.",
        "Applied providers: ['CPUExecutionProvider']",
    ],
)
def test_advice_for_cuda_is_given_only_for_cuda(text):
    result = wb.explain(text)
    assert result.recognised and not re.search("(?i)cuda|cudnn|torch|nvidia", shown(result))


def test_the_fatal_line_is_found_in_a_long_log():
    noise = [f"web-1  | INFO: request {n} took {n % 97} ms" for n in range(20_000)]
    result = wb.explain("\n".join([*noise, UNUSED, *noise, DRIVER, *noise[:50]]))
    assert [each.id for each in result.findings] == ["driver-too-old", "unused-weights"]
    assert result.errors[0].line == 40_002


def test_text_from_the_log_never_becomes_a_command():
    result = wb.explain(
        IN_NODE.format("Foo", "`workbench cache --clear` {x}") + "<b>`rm`</b> [[{y}]]"
    )
    assert "`" not in result.findings[0].message and "<b>" not in result._repr_html_()


def test_every_text_can_be_filled_from_each_of_its_patterns():
    for symptom in [*SYMPTOMS, *families().symptoms]:
        ways_to_match = [compiled(pattern).groupindex for pattern in symptom.patterns]
        if symptom.codes:
            ways_to_match.append({})
        for groups in ways_to_match:
            values = dict.fromkeys([*groups, "detail"], "x")
            assert filled(symptom.meaning, values).endswith((".", "x")), symptom.id
            assert filled(symptom.remedy, values).endswith((".", "`")), symptom.id


def test_symptoms_of_one_id_agree_on_how_their_findings_are_treated():
    fields = ("can_repeat", "is_effect", "is_about_inputs", "is_about_kernel", "refers_to_doctor")
    for symptom in SYMPTOMS:
        for field in fields:
            assert getattr(symptom, field) == getattr(kind_of(symptom.id), field), symptom.id


def test_what_the_symptoms_refer_to_exists():
    ids = {symptom.id for symptom in SYMPTOMS}
    for symptom in [*SYMPTOMS, *families().symptoms]:
        assert ids.issuperset(symptom.unless), symptom.id
    assert {symptom.narrowed_by for symptom in SYMPTOMS} == {"", *NARROWERS}


def test_a_finding_has_the_fields_of_its_error():
    text = IN_NODE.format("Add", "sum") + "Attempting to broadcast an axis by a dimension other "
    [disagree] = wb.explain(f"{text}than 1. 512 by 600").findings
    assert (disagree.id, disagree.subject) == ("shapes-disagree", "sum")
    assert disagree.data["operator"] == "Add"
    assert disagree.data["sizes"] == [512, 600]
    assert disagree.remedy.endswith(GIVE_THE_MODEL)

    [missing] = wb.explain("libcudnn.so.9: cannot open shared object file").findings
    assert missing.subject == "libcudnn.so.9"
    assert missing.data["release"] == "cuDNN 9"


def test_any_mix_of_known_phrases_is_explained_without_a_crash():
    generator = random.Random(17)
    phrases = [re.sub(r"\(\?P<\w+>|[\\()?:]", "", pattern) for pattern in PATTERNS]
    phrases += [
        FAIL,
        UNUSED,
        DRIVER,
        IN_NODE,
        "\n",
        "\n",
        "Killed",
        "Traceback (most recent call last):",
    ]
    for _ in range(100):
        parts = generator.choices(phrases, k=4) + generator.choices(string.printable, k=4)
        generator.shuffle(parts)
        assert wb.explain("log " + " ".join(parts)).findings


def test_a_crash_is_placed_by_the_stack_after_it():
    text = """Fatal Python error: Segmentation fault
Current thread 0x1 (most recent call first):
  File "/env/onnxruntime/capi/_pybind_state.py", line 32 in <module>
  File "app.py", line 1 in <module>"""
    [found] = wb.explain(text).findings
    assert found.message.startswith("ONNX Runtime crashed in native code while it was imported.")


def test_a_provider_that_never_saw_the_model_gets_no_advice_on_the_model():
    [found] = wb.explain(f"{FAIL}providers/openvino/options.cc:3 the flux is odd").findings
    assert "OpenVINO" in found.message and "options" in found.remedy
    assert "size" not in found.message + found.remedy


def test_an_exception_that_a_server_survived_did_not_end_the_run():
    result = wb.explain(f"ConnectionResetError: peer\n{logged('E', 'CUDA failure 700: bad')}")
    assert finding_ids(result) == {"device-race"} and not result.errors[0].ended_the_run


def test_the_stack_of_an_error_tells_which_tool_failed():
    text = """Traceback (most recent call last):
  File "/env/onnxruntime/quantization/calibrate.py", line 9, in collect
    first = found[0]
IndexError: list index out of range"""
    assert finding_ids(wb.explain(text)) == {"quantizer-failed"}


@pytest.mark.slow
@settings(max_examples=3, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
@pytest.mark.parametrize("part", range(8))
def test_any_text_that_a_pattern_matches_is_explained_without_a_crash(part, data):
    with_groups = [pattern for pattern in PATTERNS if "(?P<" in pattern]
    for pattern in with_groups[part::8]:
        without_conditions = re.sub(r"\(\?[!=](?:[^()]|\([^()]*\))*\)", "", pattern)
        text = data.draw(
            st.from_regex(without_conditions, fullmatch=True, alphabet=string.printable)
        )
        assert wb.explain(f"{FAIL}{text}").findings


def test_a_node_without_a_name():
    text = "Type (tensor(float16)) of output arg (y) of node () does not match expected type"
    assert wb.explain(text).findings[0].message.startswith("The output type of a node differs")


def test_an_error_that_was_only_logged_is_not_hidden_by_the_programs_own():
    logged = "[E:onnxruntime:Default, tensorrt_execution_provider.h:5 log] the lattice is askew"
    result = wb.explain(f"{logged}\nTraceback (most recent call last):\nKeyError: 'boxes'")
    last, earlier = result.findings
    assert "KeyError" in last.message
    assert last.data["earlier_line"] == 1
    assert earlier.subject == "tensorrt"
    assert "askew" in earlier.message


def test_the_rest_of_the_log_tells_a_cuda_that_is_not_nvidias():
    error = f"{FAIL}CUDNN failure 4: CUDNN_STATUS_INTERNAL_ERROR"
    assert "zluda" not in finding_ids(wb.explain(error))
    [found] = wb.explain(f"Device: Radeon [ZLUDA]\n{error}").findings
    assert found.id == "zluda" and "nvidia-smi" not in found.remedy


@pytest.mark.parametrize(
    ("folder", "bundled"), [("_MEI42", True), ("_MEI00006067KAXA7c", True), ("models", False)]
)
def test_a_model_missing_from_a_bundle(folder, bundled):
    text = f"NO_SUCHFILE : Load model /tmp/{folder}/m.onnx failed. File doesn't exist"
    assert ("--add-data" in wb.explain(text).findings[0].remedy) == bundled
