"""What the parent tells a worker about its runtime and its session."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

REPLY_MARK = b"workbench-reply:"
CPU_PROVIDER = "CPUExecutionProvider"
CUSTOM_OPS = "custom_op_libraries"  # among the session options
ENUM_OPTIONS = {
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
    "graph_optimization_level": "GraphOptimizationLevel",
}
LOOPED_MODEL = "model"  # its name, where a pipeline is one model with outputs fed back


class DescriptionError(Exception):
    """The user's own code or wiring is at fault."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy


class UnavailableError(Exception):
    """The provider cannot be used in this process, whatever the model."""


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
    device_kinds: list[str] = field(default_factory=lambda: ["GPU", "NPU", "CPU"])
    emulator_options: dict[str, str] = field(default_factory=dict)
    # Attributes of SessionOptions; a key with a dot is a config entry.
    session_options: dict[str, Any] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)

    @property
    def is_plugin(self) -> bool:
        return bool(self.plugin or self.library or self.from_windows_ml)
