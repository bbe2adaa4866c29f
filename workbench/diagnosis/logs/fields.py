"""Read the fields that errors of ONNX Runtime carry, whatever their cause."""

import re

from workbench.diagnosis.known import errors_of
from workbench.diagnosis.logs.messages import LogMessage
from workbench.diagnosis.logs.records import ErrorPhase, ParsedError, VendorCode
from workbench.eps import PROVIDERS, describe_provider
from workbench.results.text import plain, shortened

# These keep a saved result small, whatever a message holds.
_MOST_OF_A_KIND = 8  # shapes, types or versions
_MOST_CODES = 5  # of one pattern
_LONGEST_DETAIL = 600

_STATUS = (
    r"\[ONNXRuntimeError\] : \d+ : ([A-Z_]+?) :|\[ErrorCode:(\w+)\]|Error code - ORT_([A-Z_]+)"
    r"|pybind11_state\.([A-Z]\w+):"
    r"|^(FAIL|EP_FAIL|RUNTIME_EXCEPTION|NOT_IMPLEMENTED|INVALID_[A-Z]+) :"
)
_IRREGULAR_STATUSES = {"NO_SUCH_FILE": "NO_SUCHFILE", "EPFAIL": "EP_FAIL"}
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
_SHAPE = r"\{(-?\d{1,18}(?:, -?\d{1,18}){0,15})\}"
_TYPE = r"tensor\((\w{3,20})\)"
# The first that matches counts, so the vaguer signs of a run come last.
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
# By the last function of a traceback.
_FUNCTIONS: dict[str, ErrorPhase] = {
    "_create_inference_session": "session creation",
    "run": "run",
    "run_with_iobinding": "run",
    "run_with_ort_values": "run",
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
_LISTS_OTHER_PROVIDERS = re.compile(r"[Aa]vailable providers|Falling back to")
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
    """Return the fields of a message. `platform` is that of the whole log."""
    operator, node = _failing_node(message)
    types = [match[1] for match in message.find_all(_TYPE)]
    versions = [" ".join(groups) for groups in re.findall(_VERSION, message.text)]
    return ParsedError(
        line=message.line,
        status=_status(message),
        phase=_phase(message),
        provider=_provider(message),
        source=_source(message),
        operator=operator,
        node=node,
        shapes=_shapes(message),
        types=_first_distinct(types),
        versions=_first_distinct(versions),
        platform=platform_of(message.text) or platform,
        vendor=next(iter(vendor_codes(message)), None),
        detail=shortened(_detail(message), _LONGEST_DETAIL),
    )


def platform_of(text: str) -> str | None:
    """Return the system that the paths and file names in a text belong to."""
    for name, pattern in _PLATFORMS:
        if re.search(pattern, text):
            return name
    return None


def vendor_codes(message: LogMessage) -> list[VendorCode]:
    """Return the error codes of vendors' libraries in a message."""
    codes = []
    for provider in PROVIDERS:
        errors = errors_of(provider)
        for form in errors.codes:
            names = errors.code_names.get(form.library, {})
            for match in message.find_all(form.pattern)[:_MOST_CODES]:
                code = match.groupdict().get("code")
                name = match.groupdict().get("name")
                if code and not name:
                    name = names.get(code.upper())
                codes.append(VendorCode(form.library, code, name))
    return codes


def _first_distinct(texts: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))[:_MOST_OF_A_KIND]


def _detail(message: LogMessage) -> str:
    text = message.text
    if before := _BEFORE_DETAIL.match(text):
        text = text[before.end() :]
    text = _WRAPPING.sub("", text)
    text = _CPP_PLACE.sub("", text)
    return " ".join(plain(text).split()) or plain(message.text)


def _status(message: LogMessage) -> str | None:
    """Return the status as C spells it. Other languages write `InvalidArgument`."""
    match = message.search(_STATUS)
    if not match:
        return None
    spelled = next(group for group in match.groups() if group)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", spelled).upper()
    return _IRREGULAR_STATUSES.get(name, name)


def _source(message: LogMessage) -> str | None:
    matches = message.find_all(_SOURCE)
    if not matches:
        return None
    file, line = matches[-1].groups()
    return f"{file}:{line}"


def _shapes(message: LogMessage) -> tuple[tuple[int, ...], ...]:
    shapes = []
    for match in message.find_all(_SHAPE)[:_MOST_OF_A_KIND]:
        shapes.append(tuple(map(int, match[1].split(","))))
    return tuple(shapes)


def _failing_node(message: LogMessage) -> tuple[str | None, str | None]:
    """Return the operator and the name of the node."""
    for pattern in _NODES:
        if matches := message.find_all(pattern):
            groups = matches[-1].groupdict(default="")
            operator = plain(groups.get("operator", "")).strip()
            node = plain(groups["node"]).strip()
            return operator or None, node or None
    return None, None


def _phase(message: LogMessage) -> ErrorPhase | None:
    for phase, pattern in _PHASES:
        if message.search(pattern):
            return phase
    if re.search(r"capi[/\\]_pybind_state\.py", message.frames):
        return "import"
    return _FUNCTIONS.get(message.function)


def _provider(message: LogMessage) -> str | None:
    """Return the provider that failed. It is never the CPU, whose source files others share."""
    # A provider that builds on another, as TensorRT does on CUDA, comes later in the list.
    for provider in reversed(PROVIDERS):
        signs = errors_of(provider).signs
        if signs and message.search(signs):
            return provider.name
    text = _LISTS_OTHER_PROVIDERS.split(message.text)[0]
    for groups in _PROVIDER_NAME.findall(text):
        provider = describe_provider("".join(groups))
        # `providers/shared` is a folder of ONNX Runtime's source.
        if not provider.is_cpu and not provider.skip and provider.name != "shared":
            return provider.name
    return None
