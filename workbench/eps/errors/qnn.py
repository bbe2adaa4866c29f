"""Errors of Qualcomm's QNN."""

from workbench.eps.symptom import KnownErrors, Symptom, VendorCodes, numbered

_CODES = numbered(
    "QNN_COMMON_ERROR_",
    """1000=NOT_SUPPORTED 1002=MEM_ALLOC 1003=SYSTEM 1004=INVALID_ARGUMENT
    1005=OPERATION_NOT_PERMITTED 1006=PLATFORM_NOT_SUPPORTED 1007=SYSTEM_COMMUNICATION
    1008=INCOMPATIBLE_BINARIES 1009=LOADING_BINARIES 1100=GENERAL""",
) | numbered(
    "QNN_",
    """3110=OP_PACKAGE_ERROR_VALIDATION_FAILURE 6000=GRAPH_ERROR_INVALID_ARGUMENT
    6001=GRAPH_ERROR_INVALID_HANDLE 14001=DEVICE_ERROR_INVALID_CONFIG""",
)
_MATCHING = (
    "Use the QNN libraries of the SDK version that this build needs, with the stub and skel files "
    "for your chip beside them (in ADSP_LIBRARY_PATH on Android and Linux). Check `soc_model` and "
    "`htp_arch`, and update the NPU's driver."
)
_NARROW = (
    "Call `ort.set_default_logger_severity(0)`: QNN then names the node or the limit. Quantize the "
    "model statically with fixed sizes, split a very large one, or upgrade QNN."
)

# fmt: off
_SYMPTOMS = (
    Symptom("qnn-backend", (),
        "QNN reports an attempt to load a library that this process has already loaded. It can "
        "also give this code after one of its libraries failed to load.",
        "Keep one copy of the QNN libraries on the library path, and give every session the same "
        "`backend_path`. Look in the log for an earlier line about a missing library.",
        codes=("QNN_COMMON_ERROR_LOADING_BINARIES",)),
    Symptom("qnn-backend", (r"Unable to load backend", r"No (?:valid )?backend path provided", r"Could not determine default backend path"),
        "QNN's backend library did not load, so QNN did not start and takes no nodes. Its path "
        "is wrong, it is for another processor than this process, or a library that it needs is "
        "missing.",
        "Set `backend_path` to the backend of this build, such as QnnHtp.dll or libQnnHtp.so. On "
        "Windows, the NPU needs an ARM64 Python."),
    Symptom("qnn-backend", (r"QNN SetupBackend failed", r"Unable to find a valid interface for"),
        "QNN's backend did not start, so QNN takes no nodes. Its libraries do not match this build "
        "or this chip, or they cannot reach the NPU.", _MATCHING),
    Symptom("qnn-memory", (r"QNN_COMMON_ERROR_MEM_ALLOC",),
        "QNN could not prepare the graph. On a PC, it must be told which chip to compile for. On "
        "a device, the graph may be too large for the NPU.",
        "Set its option `soc_model`, or use smaller fixed sizes."),
    Symptom("context-stale", (r"Failed to create context from binary", r"contextCreateFromBinary failed", r"Failed to get context binary info", r"Unsupported context binary"),
        "QNN cannot load this context binary. It was compiled for another chip or QNN version, is "
        "damaged, or does not fit in the NPU's memory.",
        "Compile it again from the source model, with this QNN version and this chip's "
        "`soc_model`."),
    Symptom("qnn-compile-failed", (r"Failed to (?:finalize (?:QNN )?|compose Qnn )graph",),
        "QNN accepted the nodes, and then failed to compile them. This line does not say why. "
        "Likely causes are an operator, shape or type that the NPU cannot run, and a graph too "
        "large for it.",
        _NARROW, is_vague=True),
    Symptom("qnn-run-failed", (r"NPU crashed\. SSR detected",), "The NPU crashed, and was restarted.",
        "Create the session again, and update the NPU's driver. A smaller model may avoid it."),
    Symptom("qnn-run-failed", (r"QNN graph execute error",),
        "QNN failed while running a compiled graph[[, with {vendor}]]. Likely causes are a model "
        "that is too large or in too many partitions for the NPU, libraries that do not match "
        "its driver, and many sessions made in one process.",
        "Use fewer partitions or a compiled EPContext model, and upgrade QNN and the NPU's "
        "driver.", is_vague=True),
    Symptom("qnn-refused-node", (r"backendValidateOpConfig\(\) failed",),
        "QNN refused the types or shapes of some nodes, so they run on the CPU. The results are "
        "still right.",
        "Give it fixed sizes and a statically quantized (QDQ) model. `workbench select MODEL` "
        "lists the nodes that stay on the CPU.", "warning"),
)
# fmt: on

ERRORS = KnownErrors(
    signs=r"qnn_\w+\.cc|providers[/\\_]qnn|QNN[ ._]|Qnn[A-Z ]",
    libraries=r"(?:lib)?Qnn|libcdsprpc",
    library_remedy=_MATCHING,
    likely_causes="a node, type or size that the NPU cannot run, and QNN libraries that do not match the "
    "build or the chip",
    next_step=_NARROW,
    codes=(
        VendorCodes(
            "QNN", r"(?:QNN|Qnn).{0,300}?(?:[Ee]rror(?: code)?:?) (?P<code>\d{4,5})", _CODES
        ),
        VendorCodes("QNN", r"(?P<name>QNN_[A-Z_]+_ERROR_[A-Z_]+)"),
    ),
    symptoms=_SYMPTOMS,
)
