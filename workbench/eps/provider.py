"""What a provider's module says about it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from workbench.eps.download import Component

Precision = Literal["fp32", "tf32", "fp16", "int8"]
OptionKind = Literal["text", "switch", "number"]
INSTALL_GPU_WHEEL = (
    'Run `pip install "onnxruntime-gpu[cuda,cudnn]"`, in place of any other ORT wheel.'
)
# Without the second, kernels stay on the default stream, and race with the copies.
CUDA_STREAM = {"user_compute_stream": "{}", "has_user_compute_stream": "1"}
WORDS_ONLY = ("False", "True")  # for a provider that refuses "1"


@dataclass(frozen=True)
class ProviderOption:
    """One option of a provider. Names and `since` were read from the providers' binaries."""

    kind: OptionKind = "text"
    values: tuple[str, ...] = ()  # where only some are allowed
    since: str = ""  # the first ONNX Runtime that has it


def options_of(names: str, kind: OptionKind, since: str = "") -> dict[str, ProviderOption]:
    """Declare options of one kind. Spaces separate their names."""
    return dict.fromkeys(names.split(), ProviderOption(kind, since=since))


def one_of(name: str, values: str, since: str = "") -> dict[str, ProviderOption]:
    """Declare an option that takes only these values. Spaces separate them."""
    return {name: ProviderOption(values=tuple(values.split()), since=since)}


class Fusion(NamedTuple):
    """A way in which a provider runs many nodes as one."""

    prefix: str  # the start of the fused node's name
    off_switch: str  # the session config entry that splits it


@dataclass(frozen=True)
class Provider:
    """An execution provider: how it is added, how it is set up, and what it does.

    The fields hold what many providers state. The class attributes and methods below them are
    special cases, each with a plain default. A provider that has one overrides it in a subclass,
    in its own module.
    """

    name: str
    ort_name: str
    title: str
    aliases: tuple[str, ...] = ()
    rank: int = 50  # its place in lists
    # Providers that can meet on one machine have Okabe-Ito colours, then Paul Tol's.
    colour: str = "#999999"

    # How it is added: by name where the build lists it, otherwise as a plugin.
    wheel: str | None = None
    install: str = "Install an ONNX Runtime build that includes it."
    binary: str = "pybind11_state"  # part of the name of the file that holds it
    plugin: str | None = None  # the module of its plugin wheel
    library: str | None = None  # a plugin that the user gave by path
    device_kinds: tuple[str, ...] = ("GPU", "NPU", "CPU")
    uses_cuda: bool = False
    # Where `doctor` looks for its vendor's libraries, as globs among the site packages.
    package_folders: tuple[str, ...] = ()
    download: Component | None = None  # what `providers add` fetches
    build_flags: str | None = None  # of build.sh; a word that ends in _HOME is a variable
    build_system: str | None = None  # where only one system builds it

    # How it is set up.
    options: Mapping[str, ProviderOption] | None = None  # None: not known, so not checked
    switch_words: tuple[str, str] = ("0", "1")  # how it spells off and on

    # What it does.
    accelerator: bool = True  # so on a device of type CPU it is an emulator
    precision: Precision = "fp32"  # what it computes an fp32 model in, by default
    fp16_switches: tuple[str, ...] = ()  # options that lower that
    memory: str | None = None  # ORT's `device_type`, where it has memory of its own
    memory_provider: str | None = None  # the one whose device gives its pinned memory and streams
    stream_options: Mapping[str, str] = field(default_factory=dict)  # {} is the stream's address
    # By its documentation: a type of weight beyond float32, and any condition.
    weight_types: Mapping[str, str] = field(default_factory=dict)
    needs_symmetric_int8: bool = False  # signed, with every zero point at 0
    builds_engine: bool = False  # creating a session can take many minutes
    writes_context: bool = False
    # The options that switch its own cache on; {folder} is where that goes.
    cache_options: Mapping[str, str] = field(default_factory=dict)
    profile_prefix: str | None = None  # of its options for min, opt and max shapes
    worth_trying: tuple[tuple[str, str], ...] = ()  # options that may gain, and lose no precision
    capture_option: str | None = None  # with a dot, a session config entry
    # Recordings that name no provider and are this one's: a tool, or a category of ORT's profiler.
    recorded_by: tuple[str, ...] = ()

    @property
    def is_cpu(self) -> bool:
        """Whether this is ONNX Runtime's own CPU provider."""
        return self.name == "cpu"

    @property
    def capture_switch(self) -> dict[str, str]:
        """The option or session config entry that switches graph capture on, with its value."""
        if not self.capture_option:
            return {}
        if "." in self.capture_option:
            return {self.capture_option: "1"}
        return {self.capture_option: self.switch_words[1]}

    def fetched(self, kind: str) -> Component | None:
        """Return what `providers add` fetches for it, if that is of this kind."""
        if self.download and self.download.kind == kind:
            return self.download
        return None

    # Special cases of loading it.

    skip: ClassVar[str | None] = None  # why it is never a candidate
    comes_unasked: ClassVar[bool] = False  # in another's wheel, so it is no fault if it cannot load
    has_gpu_code: ClassVar[bool] = False  # Its library has CUDA kernels for each GPU architecture.
    uses_vulkan: ClassVar[bool] = False  # on Linux
    has_emulator: ClassVar[bool] = False  # It can run on a software device.
    preloads: ClassVar[str | None] = None  # a glob of libraries that its plugin does not load

    def library_folders(self, site_packages: Path) -> list[Path]:
        """Return the folders of its vendor's DLLs, which must be on the search path."""
        return []

    def software_environment(self) -> dict[str, str]:
        """Return the environment variables that let it take a software driver."""
        return {}

    def plugin_libraries(self, options: Mapping[str, str]) -> dict[str, str]:
        """Return the options that need a library's path, each with the function that gives it.

        The functions are those of its plugin's module. `options` are the ones already given.
        """
        return {}

    def plugin_copies(self, binaries: Sequence[Path]) -> list[Path]:
        """Return those of its built-in libraries that can be registered as a plugin too."""
        return []

    def files_with_option_names(self, binaries: Iterable[Path]) -> Iterable[Path]:
        """Return the files that hold the names of the options that Python can give it."""
        return binaries

    # Special cases of its sessions.

    session_options: ClassVar[Mapping[str, object]] = {}  # without which it does not run
    emulator_options: ClassVar[Mapping[str, str]] = {}  # further options on a software device
    fallbacks: ClassVar[tuple[str, ...]] = ()  # the providers between it and the CPU
    needs_fixed_shapes: ClassVar[bool] = False
    one_run_at_a_time: ClassVar[bool] = False
    must_close_sessions: ClassVar[bool] = False  # A session's destructor has work on files to do.
    captures_by_default: ClassVar[bool] = False

    def alternative_options(self) -> dict[str, str]:
        """Return the options that make it a second candidate, as it then takes other operators."""
        return {}

    def exact_options(self) -> dict[str, str]:
        """Return the options that make it compute in fp32."""
        return {}

    def usual_precision(self, options: Mapping[str, str], is_built_in: bool) -> Precision:
        """Return what it computes an fp32 model in, unless one of `fp16_switches` is on."""
        return self.precision

    def fusion_among(self, operators: Iterable[str]) -> Fusion | None:
        """Return the fusion that hides nodes, if a trace with these operators shows one."""
        return None

    # Special cases of its memory.

    allocates_on_first_device: ClassVar[bool] = False  # whichever device its session is on
    session_allocates: ClassVar[bool] = False  # Its device tensors come from a session.

    def binding_obstacle(self, options: Mapping[str, str]) -> str | None:
        """Return why tensors cannot be bound on its device with these options, if they cannot."""
        if self.memory is None:
            return f"{self.name} has no device memory of its own"
        return None

    # Special cases of what it compiles.

    caches_at_run_time: ClassVar[bool] = False  # so its cache helps an EPContext model too
    caches_by_path: ClassVar[bool] = False  # so its cache serves only until the model moves

    def context_options(self, file: Path | str = "", embeds: bool = False) -> dict[str, str]:
        """Return the options that write an EPContext model, where it has a way of its own."""
        return {}

    def loads_own_context(self, precision: Precision) -> bool:
        """Whether it can load an EPContext model that it wrote while computing in that type."""
        return True
