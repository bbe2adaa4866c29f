"""Check the user's session options before any session. ONNX Runtime ignores a misspelt one."""

import difflib
import mmap
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from workbench.arguments import Pairs, as_count, as_pairs
from workbench.eps.options import is_on
from workbench.errors import WorkbenchError, choices
from workbench.worker.protocol import CUSTOM_OPS

# The attributes of `SessionOptions`, by the kind of value that they take.
_NUMBERS = (
    "intra_op_num_threads",
    "inter_op_num_threads",
    "log_severity_level",
    "log_verbosity_level",
)
_SWITCHES = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "enable_profiling",
    "use_per_session_threads",
    "use_deterministic_compute",
)
_PASSED_ON = ("logid", "optimized_model_filepath", "profile_file_prefix", CUSTOM_OPS)
_ENUMS = {
    "graph_optimization_level": (
        "ORT_DISABLE_ALL",
        "ORT_ENABLE_BASIC",
        "ORT_ENABLE_EXTENDED",
        "ORT_ENABLE_LAYOUT",
        "ORT_ENABLE_ALL",
    ),
    "execution_mode": ("ORT_SEQUENTIAL", "ORT_PARALLEL"),
    "execution_order": ("DEFAULT", "PRIORITY_BASED", "MEMORY_EFFICIENT"),
}
_SWITCH_WORDS = ("1", "0", "true", "false", "on", "off", "yes", "no")
# A larger number of threads is taken for a slip.
_LARGEST_NUMBER = 4096

# The config entries that users set. Any other is passed on, unless it is nearly one of these.
_COMMON_KEYS = """
    ep.context_embed_mode ep.context_enable ep.context_file_path ep.context_node_name_prefix
    ep.context_model_external_initializers_file_name ep.share_ep_contexts ep.stop_share_ep_contexts
    memory.enable_memory_arena_shrinkage mlas.disable_kleidiai
    mlas.enable_gemm_fastmath_arm64_bfloat16 optimization.disable_specified_optimizers
    optimization.enable_cast_chain_elimination optimization.enable_gelu_approximation
    session.allow_released_opsets_only session.disable_aot_function_inlining
    session.disable_cpu_ep_fallback session.disable_double_qdq_remover session.disable_prepacking
    session.disable_quant_qdq session.dynamic_block_base session.enable_quant_qdq_cleanup
    session.disable_model_compile session.fail_on_suboptimal_compiled_model
    session.force_spinning_stop session.inter_op.allow_spinning session.intra_op.allow_spinning
    session.inter_op.spin_backoff_max session.intra_op.spin_backoff_max
    session.inter_op.spin_duration_us session.intra_op.spin_duration_us
    session.intra_op_thread_affinities session.load_model_format session.save_model_format
    session.qdq_matmulnbits_accuracy_level session.qdqisint8allowed session.set_denormal_as_zero
    session.strict_shape_type_inference session.use_device_allocator_for_initializers
    session.use_env_allocators session.use_ort_model_bytes_directly
    session.use_ort_model_bytes_for_initializers session.x64quantprecision
""".split()  # noqa: SIM905
# A key this similar to a common one is taken for a slip. Less would refuse users' own keys.
_NEARLY = 0.92


def parse_session_options(given: Pairs) -> dict[str, Any]:
    """Return the options with their values as ONNX Runtime spells them."""
    return {key: _value(key, value) for key, value in as_pairs(given, "KEY=VALUE").items()}


def as_switch(value: Any, what: str) -> bool:
    """Read any usual word for on or off. `what` names the setting in an error."""
    if str(value).lower() not in _SWITCH_WORDS:
        raise WorkbenchError(f"{what} cannot be '{value}'.", choices(str(value), _SWITCH_WORDS))
    return is_on(str(value))


def check_config_keys(keys: Iterable[str], package: Path) -> None:
    """Raise for a misspelt config entry.

    `package` is the folder of the ONNX Runtime in use, which may know newer keys.
    """
    for key in keys:
        if "." not in key or key in _COMMON_KEYS:
            continue
        near = difflib.get_close_matches(key.lower(), _COMMON_KEYS, n=1, cutoff=_NEARLY)
        if near and not any(_has_key(file, key) for file in package.glob("capi/*pybind11_state*")):
            raise WorkbenchError(
                f"ONNX Runtime has no session config entry '{key}', and would ignore it.",
                f"Did you mean '{near[0]}'?",
            )


def _has_key(binary: Path, key: str) -> bool:
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(key.encode(errors="replace") + b"\0") >= 0


def _value(key: str, value: Any) -> Any:
    if key in _COMMON_KEYS and isinstance(value, str) and value.lower() in _SWITCH_WORDS:
        return str(int(is_on(value)))  # ONNX Runtime would take "true" for off.
    if "." in key:  # a config entry, which only ONNX Runtime knows
        return value
    if key in _PASSED_ON:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    text = str(getattr(value, "name", value))  # It may be a member of one of ORT's enums.
    if key in _NUMBERS:
        return as_count(text, key, 0, _LARGEST_NUMBER)
    if key in _SWITCHES:
        return as_switch(text, key)
    if key not in _ENUMS:
        known = (*_NUMBERS, *_SWITCHES, *_ENUMS, *_PASSED_ON)
        raise WorkbenchError(f"There is no session option '{key}'.", choices(key, known))
    for member in _ENUMS[key]:
        if member.lower() == text.lower():
            return member
    raise WorkbenchError(f"{key} cannot be '{text}'.", choices(text, _ENUMS[key]))
