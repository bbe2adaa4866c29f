"""What a provider's module says about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from workbench.eps.download import Component
from workbench.eps.symptom import KnownErrors

Precision = Literal["fp32", "tf32", "fp16", "int8"]
OptionKind = Literal["text", "switch", "number"]
INSTALL_GPU_WHEEL = (
    'Run `pip install "onnxruntime-gpu[cuda,cudnn]"`, in place of any other ORT wheel.'
)
# Without the second, kernels stay on the default stream, and race with the copies.
CUDA_STREAM = {"user_compute_stream": "{}", "has_user_compute_stream": "1"}
WORDS_ONLY = ("False", "True")  # for a provider that refuses "1"


@dataclass(frozen=True)
class Option:
    """Names and `since` were read from the providers' binaries."""

    kind: OptionKind = "text"
    values: tuple[str, ...] = ()  # where only some are allowed
    since: str = ""  # the first ONNX Runtime that has it


def options_of(names: str, kind: OptionKind, since: str = "") -> dict[str, Option]:
    return dict.fromkeys(names.split(), Option(kind, since=since))


def one_of(name: str, values: str, since: str = "") -> dict[str, Option]:
    return {name: Option(values=tuple(values.split()), since=since)}


@dataclass(frozen=True)
class Provider:
    name: str
    ort_name: str
    title: str
    aliases: tuple[str, ...] = ()
    skip: str | None = None  # why it is never a candidate
    rank: int = 50  # its place in lists
    # Providers that can meet on one machine have Okabe-Ito colours, then Paul Tol's.
    colour: str = "#999999"

    # How it is added: by name where the build lists it, otherwise as a plugin.
    wheel: str | None = None
    install: str = "Install an ONNX Runtime build that includes it."
    binary: str = "pybind11_state"  # part of the name of the file that holds it
    plugin: str | None = None  # the module of its plugin wheel
    library: str | None = None  # a plugin that the user gave by path
    plugin_libraries: Mapping[str, str] = field(default_factory=dict)
    preloads: str | None = None  # a glob of libraries that its plugin ships and does not load
    plugin_libraries_unless: str | None = None  # the option that makes those unnecessary
    device_kinds: tuple[str, ...] = ("GPU", "NPU", "CPU")
    uses_cuda: bool = False
    uses_vulkan: bool = False  # on Linux
    software_switch: str | None = None  # the variable that lets it take a software driver
    is_also_plugin: bool = False  # its built-in library can be registered as a plugin too
    library_folder: str | None = None  # of its vendor's DLLs, among the site packages
    package_folders: tuple[str, ...] = ()  # more of those, as globs, that `doctor` looks in
    has_gpu_code: bool = False  # its library holds CUDA kernels for each GPU architecture
    comes_unasked: bool = False  # in another's wheel, so it is no fault if it cannot load
    download: Component | None = None  # what `providers add` fetches
    build_flags: str | None = None  # of build.sh; a word that ends in _HOME is a variable
    build_system: str | None = None  # where only one system builds it

    # How it is set up.
    options: Mapping[str, Option] | None = None  # None: not known, so not checked
    binding_reads_options: bool = False  # so Python has only some of those in its library
    switch_words: tuple[str, str] = ("0", "1")
    emulator_options: Mapping[str, str] = field(default_factory=dict)
    session_options: Mapping[str, object] = field(default_factory=dict)
    one_run_at_a_time: bool = False
    needs_fixed_shapes: bool = False
    fallbacks: tuple[str, ...] = ()

    # What it does.
    accelerator: bool = True  # so on a device of type CPU it is an emulator
    precision: Precision = "fp32"  # what it computes an fp32 model in, by default
    fp16_switches: tuple[str, ...] = ()  # options that lower that
    device_option: str | None = None  # unset or "CPU", it computes in fp32 on the processor
    memory: str | None = None  # ORT's `device_type`, where it has memory of its own
    allocates_on_first_device: bool = False  # whichever device its session is on
    memory_provider: str | None = None  # the one whose device gives its pinned memory and streams
    stream_options: Mapping[str, str] = field(default_factory=dict)  # {} is the stream's address
    session_allocates: bool = False  # its device tensors come from a session
    # By its documentation: a type of weight beyond float32, and any condition.
    weight_types: Mapping[str, str] = field(default_factory=dict)
    needs_symmetric_int8: bool = False  # signed, with every zero point at 0
    builds_engine: bool = False  # creating a session can take many minutes
    writes_context: bool = False
    # Where it writes an EPContext model in a way of its own: the options, with {file} and {embeds}.
    context_options: Mapping[str, str] = field(default_factory=dict)
    # The options that switch its own cache on; {folder} is where that goes.
    cache_options: Mapping[str, str] = field(default_factory=dict)
    caches_at_run_time: bool = False  # so its cache helps an EPContext model too
    caches_by_path: bool = False  # so its cache serves only while the model stays where it is
    leaves_files: bool = False  # in the system's temporary folder, unless its session is closed
    # The options that make it another candidate, since it then takes other operators.
    alternative: Mapping[str, str] = field(default_factory=dict)
    exact_options: Mapping[str, str] = field(default_factory=dict)  # that make it compute in fp32
    # The start of the name of its fused nodes, and the session config entry that splits them.
    fused_nodes: tuple[str, str] | None = None
    profile_prefix: str | None = None  # of its options for min, opt and max shapes
    worth_trying: tuple[tuple[str, str], ...] = ()  # options that may gain, and lose no precision
    capture_option: str | None = None  # with a dot, a session config entry
    captures_by_default: bool = False
    # Recordings that name no provider and are this one's: a tool, or a category of ORT's profiler.
    recorded_by: tuple[str, ...] = ()
    errors: KnownErrors = field(default_factory=KnownErrors)

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    @property
    def capture_switch(self) -> dict[str, str]:
        key = self.capture_option
        return {key: "1" if "." in key else self.switch_words[1]} if key else {}

    def fetched(self, kind: str) -> Component | None:
        return self.download if self.download and self.download.kind == kind else None
