"""Read the fields that errors of ONNX Runtime carry, whatever their cause."""

import re

from workbench.diagnosis.logs.messages import LogMessage
from workbench.diagnosis.logs.records import ErrorPhase, ParsedError, VendorCode
from workbench.eps import PROVIDERS, describe_provider
from workbench.results.text import plain, shortened

_MOST_OF_A_KIND = 8
_LONGEST_DETAIL = 600
_STATUS = (
    r"\[ONNXRuntimeError\] : \d+ : ([A-Z_]+?) :|\[ErrorCode:(\w+)\]|Error code - ORT_([A-Z_]+)"
    r"|pybind11_state\.([A-Z]\w+):"
    r"|^(FAIL|EP_FAIL|RUNTIME_EXCEPTION|NOT_IMPLEMENTED|INVALID_[A-Z]+) :"
)
# The last match is the innermost node, where one fails inside a Loop or an If.
_NODES = (
    r"while running (?P<operator>[^']{1,200}?) node\. Name:'(?P<node>.{0,400}?)' Status",
    r"while running Node: (?P<node>\S{1,400}) Status",
    r"for (?:the node )?(?P<operator>\w+)\(\d+\) node with name '(?P<node>.{0,400}?)'",
    r"for the node (?:(?P<node>\S{0,400}):)?(?P<operator>\w+)\(\d+\)",
    r"of operator \((?P<operator>\w+)\) in node \((?P<node>.{0,400}?)\) is invalid",
    r"Optype \((?P<operator>\w+)\) bound.{0,200}? in node \((?P<node>.{0,400}?)\)",
    r"bound to different types.{0,100}? in node \((?P<node>.{0,400}?)\)",
    r"Node \((?P<node>[^()]{0,400})\) Op \((?P<operator>\w+)\)",
    r"\(op_type:(?P<operator>\w+)(?:, node name: (?P<node>[^()]{0,400}))?\)",
    r"In Node, \(\"(?P<node>[^\"]{0,400})\", (?P<operator>\w+),",
    r"for node `(?P<node>[^`]{0,400})` of type `(?P<operator>\w+)`",
    r"Node '(?P<node>[^']{0,400})' OpType:(?P<operator>\w+?) with",
    r"Kernel \"\[(?P<operator>\w+)\] (?P<node>[^\"]{0,400})\" failed",
    r"(?:of node \(|Node ?\(|fused node: |Node:)(?P<node>[^()\s]{0,400}[^()\s.])",
)
_SOURCE = r"(\w{1,80}\.(?:cc|cpp|cu|h|mm))(?:: |\()(\d+)"
_PHASES: tuple[tuple[ErrorPhase, str], ...] = (
    (
        "run",
        r"status code returned while running|Status Message:|Error in execution"
        r"|ExecuteKernel|OrtRun\(\)",
    ),
    ("load", r"Load model from|Failed to load model|INVALID_PROTOBUF|This is an invalid model"),
    (
        "session creation",
        r"during initialization|Could not find an implementation|provider_bridge|GetCapability"
        r"|CreateExecutionProvider|EP Error|Deserialize tensor|[Cc]an't create a session",
    ),
    ("import", r"^(?:ImportError|ModuleNotFoundError)"),
    ("run", r"for input:|Unexpected input data type|input feed|Invalid (?:Feed )?[IiOo]\w+put"),
)
_FUNCTIONS: dict[str, ErrorPhase] = {
    "_create_inference_session": "session creation",
    **dict.fromkeys(("run", "run_with_iobinding", "run_with_ort_values"), "run"),
}
_PLATFORMS = (
    ("Windows", r"\b[A-Za-z]:\\|\.(?:dll|pyd)\b|WinError|LoadLibrary"),
    ("macOS", r"/Users/\w|\.dylib|/opt/homebrew|darwin|macosx"),
    ("Android", r"[EW]/onnxruntime|/data/(?:app|user)/"),
    ("Linux", r"/onnxruntime_src/|\.so\b|/home/\w|/usr/(?:local/)?lib|linux"),
)
_VERSION = (
    r"(?i)\b(onnxruntime(?:[-_][a-z]{3,10})?|ORT|CUDA|cuDNN|TensorRT|NumPy|opset|IR version|GLIBC)"
    r"[ :=_-]{0,2}v?(\d{1,3}(?:\.\d{1,4}){0,2})\b"
)
_PROVIDER_NAME = re.compile(
    r"\b(?!\w*(?:Create|Append|Register))([A-Z][A-Za-z]{2,15})ExecutionProvider"
    r"|AppendExecutionProvider_([A-Z][A-Za-z]{2,15})|core[/\\]providers[/\\]([a-z]+)[/\\]"
)
_BEFORE_DETAIL = re.compile(
    r".*Status Message:|.*\[ONNXRuntimeError\] : \d+ : \w+ :|.*?\[[VIWEF]:onnxruntime[^\]]*\]"
)
_WRAPPING = re.compile(
    r"^.{0,300}?(?:what\(\):|- message:|\[ErrorCode:\w+\]|Ort::Exception:)"
    r"|Load model from .{1,400}? failed:|Exception during initialization:"
    r"|This is an invalid model\."
)
# A C++ place and signature, as ORT_ENFORCE and ORT_THROW put them before their text.
_CPP_PLACE = re.compile(
    r"(?<!\S)\S{1,300}\.(?:cc|cpp|cu|h|mm):\d+ "
    r"(?:(?:[\w*&:<>,]{1,200} ){0,5}?[\w*&]{1,80}::[^\s(]{1,200}(?:\([^()]{0,800}\))?"
    r"(?: const)?(?: \[with [^\]]{0,600}\])? )?"
    r"|(?<!\S)\S{1,300}\.cpp\(\d+\)\S{0,200} \(caller: \w+\) \w+\(\d+\)(?: tid\(\w+\))?"
)


def parse_error(message: LogMessage, platform: str | None = None) -> ParsedError:
    """`platform` is that of the whole log."""
    status, (operator, node) = message.search(_STATUS), _failing_node(message)
    sources = message.find_all(_SOURCE)
    shapes = (each[1] for each in message.find_all(r"\{(-?\d{1,18}(?:, -?\d{1,18}){0,15})\}"))
    types = (each[1] for each in message.find_all(r"tensor\((\w{3,20})\)"))
    versions = (" ".join(each) for each in re.findall(_VERSION, message.text))
    return ParsedError(
        line=message.line,
        status=_constant_name(status[status.lastindex or 0]) if status else None,
        phase=_phase(message),
        provider=_provider(message),
        source=":".join(sources[-1].groups()) if sources else None,
        operator=operator,
        node=node,
        shapes=tuple(tuple(map(int, each.split(","))) for each in shapes)[:_MOST_OF_A_KIND],
        types=tuple(dict.fromkeys(types))[:_MOST_OF_A_KIND],
        versions=tuple(dict.fromkeys(versions))[:_MOST_OF_A_KIND],
        platform=platform_of(message.text) or platform,
        vendor=next(iter(vendor_codes(message)), None),
        detail=shortened(detail_of(message), _LONGEST_DETAIL),
    )


def platform_of(text: str) -> str | None:
    return next((name for name, pattern in _PLATFORMS if re.search(pattern, text)), None)


def vendor_codes(message: LogMessage) -> list[VendorCode]:
    found = []
    for table in (table for provider in PROVIDERS for table in provider.errors.codes):
        for groups in (each.groupdict() for each in message.find_all(table.pattern)[:5]):
            code = groups.get("code")
            name = groups.get("name") or table.names.get((code or "").upper())
            found.append(VendorCode(table.library, code, name))
    return found


def detail_of(message: LogMessage) -> str:
    before = _BEFORE_DETAIL.match(message.text)
    text = message.text[before.end() if before else 0 :]
    text = _CPP_PLACE.sub("", _WRAPPING.sub("", text))
    return " ".join(plain(text).split()) or plain(message.text)


def _constant_name(status: str) -> str:
    """As C spells it; other languages write `InvalidArgument`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", status).upper()
    return {"NO_SUCH_FILE": "NO_SUCHFILE", "EPFAIL": "EP_FAIL"}.get(name, name)


def _failing_node(message: LogMessage) -> tuple[str | None, str | None]:
    for pattern in _NODES:
        if found := message.find_all(pattern):
            groups = {key: plain(text or "").strip() for key, text in found[-1].groupdict().items()}
            return groups.get("operator") or None, groups["node"] or None
    return None, None


def _phase(message: LogMessage) -> ErrorPhase | None:
    named = (phase for phase, pattern in _PHASES if message.search(pattern))
    is_import = re.search(r"capi[/\\]_pybind_state\.py", message.frames)
    return next(named, "import" if is_import else _FUNCTIONS.get(message.function))


def _provider(message: LogMessage) -> str | None:
    """Never the CPU: other providers share its source files."""
    # A provider that builds on another, as TensorRT does on CUDA, comes later in the list.
    for provider in reversed(PROVIDERS):
        if provider.errors.signs and message.search(provider.errors.signs):
            return provider.name
    text = re.split(r"[Aa]vailable providers|Falling back to", message.text)[0]
    providers = (describe_provider("".join(each)) for each in _PROVIDER_NAME.findall(text))
    return next((p.name for p in providers if not (p.is_cpu or p.skip or p.name == "shared")), None)
