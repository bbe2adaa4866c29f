"""The plans, answers and errors that cross between the parent and a worker."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, Union

File = Union[str, Path]  # It arrives as text.
Feeds = dict[str, Any]
Outputs = dict[str, Any]
Placement = dict[str, dict[str, int]]  # provider -> operator -> count
ByteCounts = list[tuple[int, int]]  # bytes, and how often
Code = Literal[
    "error", "crash", "timeout", "no-space", "description",
    "unavailable", "too-old", "no-device", "device-number", "fell-back",
]  # fmt: skip

REPLY_MARK = b"workbench-reply:"
EXIT_REQUEST = b"exit\n"
CPU_PROVIDER = "CPUExecutionProvider"
CUSTOM_OPS = "custom_op_libraries"  # among the session options
ENUM_OPTIONS = {
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
    "graph_optimization_level": "GraphOptimizationLevel",
}
LOOPED_MODEL = "model"  # its name, where a pipeline is one model with outputs fed back
_OBSERVING_OPTIONS = ("enable_profiling", "profile_file_prefix", "log_severity_level")


class CodedError(Exception):
    """A failure that reaches the parent with its code and its remedy."""

    def __init__(self, cause: str, code: Code, remedy: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.code = code
        self.remedy = remedy


class UserCodeError(CodedError):
    """The user's own code or wiring is at fault."""

    def __init__(self, cause: str, remedy: str | None) -> None:
        super().__init__(cause, "description", remedy)


class UnavailableError(CodedError):
    """The provider cannot be used in this process, whatever the model."""

    def __init__(self, cause: str, code: Code = "unavailable") -> None:
        super().__init__(cause, code)


class RuntimeInfo(TypedDict):
    """The ONNX Runtime that was loaded, and the providers that it lists."""

    import_ms: float
    onnxruntime: str
    wheel: str
    listed: list[str]


class DeviceInfo(TypedDict):
    """A device as ONNX Runtime lists it. `alike` counts its provider's of that kind."""

    kind: str
    name: str
    vendor_id: int
    device_id: int
    plugin_version: str
    alike: int


class KernelInfo(TypedDict):
    """One entry of a provider's kernel registry."""

    operator: str
    domain: str
    versions: list[int]
    types: dict[str, list[str]]


class NodeEvent(TypedDict):
    """One node of a profiled run."""

    provider: str
    inputs: list[tuple[str, list[int]]]  # the type and shape of each
    outputs: list[tuple[str, list[int]]]
    output_bytes: int


class ModelSurvey(TypedDict):
    """Where a pipeline's model runs, and the tensors that would keep it from capture."""

    placement: Placement
    varying: list[str]  # tensors whose shape changes
    on_host: list[str]


class WatchedCopies(TypedDict):
    """The copies inside one model, during one pass through a pipeline."""

    copies: list[tuple[str, str, ByteCounts]]  # Memcpy node and direction
    graph: str | None  # the partitioned one, where it can be saved


class PassLog(TypedDict):
    """The transfer log of one pass through a pipeline."""

    transfers: list[tuple[str, str, str, ByteCounts]]  # tensor, direction and cause
    progress: list[tuple[int, str, int, int]]  # by model call: direction, bytes, count
    events: list[tuple[str, str, float]]  # kind, name, and bytes or milliseconds
    calls: dict[str, int]
    repeats: dict[str, int]
    given_bytes: int
    result_bytes: int
    host_ms: float


class Reading(TypedDict):
    """The times of one test under load."""

    calls_ms: list[float]
    input_ms: float  # of the clock, for one input of the mix
    cpu_ms: float  # of all threads, for one input


ActionKind = Literal["start", "create", "call", "close", "wait"]


class ReplayAction(NamedTuple):
    """One thing that a thread of a replayed program does."""

    kind: ActionKind
    session: int = 0  # its place in the recording
    slot: int = 0  # which of that session's instances
    shape: int = 0  # of a call: its place among the session's shapes
    at_ms: float = 0  # from the start of the scene
    pause_ms: float = 0  # from the end of the thread's last action


class Played(TypedDict):
    """What one scene of a replayed program took."""

    ms: dict[ActionKind, dict[int, float]]  # by session
    closes: dict[int, int]  # how many, by session
    elapsed_ms: float
    cpu_ms: float  # without what stands for the program's own code


class Pace(TypedDict):
    """The host's CPU time for one pass through a pipeline, and how fast its tokens came."""

    host_cpu_ms: float
    tokens: int
    first_token_ms: float | None
    tokens_per_second: float | None


@dataclass(frozen=True)
class RuntimePlan:
    """What must be in place before ONNX Runtime loads."""

    paths: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    plugins: dict[str, str] = field(default_factory=dict)  # module name -> its __init__.py
    preload_cuda: bool = False
    library_folders: list[str] = field(default_factory=list)  # searched for DLLs, on Windows


@dataclass(frozen=True)
class SessionPlan:
    """How to put a model on one provider."""

    provider: str = CPU_PROVIDER
    options: dict[str, str] = field(default_factory=dict)
    fallbacks: list[str] = field(default_factory=list)
    # A plugin comes from one of: a module, a library's path, the catalog of Windows ML.
    plugin: str | None = None
    library: str | None = None
    from_windows_ml: bool = False
    device_index: int = 0
    # Option -> the function of the plugin module that gives its value, a library's path.
    plugin_libraries: dict[str, str] = field(default_factory=dict)
    session_allocates: bool = False
    device_kinds: list[str] = field(default_factory=lambda: ["GPU", "NPU", "CPU"])
    emulator_options: dict[str, str] = field(default_factory=dict)
    # Attributes of SessionOptions; a key with a dot is a config entry.
    session_options: dict[str, Any] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)
    denoted_dims: dict[str, int] = field(default_factory=dict)
    memory: str | None = None  # ONNX Runtime's `device_type` for its tensors
    captures: bool = False  # It replays a graph, and so must run through a binding.
    # The provider whose device offers pinned memory and streams, and the library that lists it.
    device_source: list[str] = field(default_factory=list)
    allocates_on_first_device: bool = False
    # Where built engines are kept, the options that do that, and those that change no engine.
    engines: str | None = None
    cache_options: dict[str, str] = field(default_factory=dict)
    run_time_options: list[str] = field(default_factory=list)

    @property
    def fallback_options(self) -> dict[str, str]:
        """The options of a fallback provider, which belongs on the same device."""
        return {key: value for key, value in self.options.items() if key == "device_id"}

    @property
    def is_plugin(self) -> bool:
        """Whether the provider's library has to be registered."""
        return bool(self.plugin or self.library or self.from_windows_ml)

    def engine_folder(self, model: File, extra: dict[str, Any]) -> Path | None:
        """Make the folder that keeps the engines of this model and configuration, if any is kept.

        Each has a folder of its own, since the providers' cache keys miss weights and options.
        `extra` are further session options.
        """
        if self.engines is None:
            return None
        import hashlib  # Every worker loads this module as it starts, and few keep engines.

        file = Path(model).resolve()
        given = {**self.options, **self.session_options, **extra}
        ignored = (*_OBSERVING_OPTIONS, *self.run_time_options)
        options = sorted((name, str(value)) for name, value in given.items() if name not in ignored)
        dims = sorted(self.dims.items())
        key = (str(file), file.stat().st_mtime_ns, options, dims, self.device_index)
        # Short, since providers add long names of their own, and Windows limits a path's length.
        folder = Path(self.engines) / hashlib.sha256(ascii(key).encode()).hexdigest()[:12]
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def cache_options(templates: dict[str, str], folder: File | None) -> dict[str, str]:
    """Return the provider options that keep its engines in `folder`, or none without a folder."""
    if not folder:
        return {}
    return {key: template.format(folder=folder) for key, template in templates.items()}
