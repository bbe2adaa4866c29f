"""Write EPContext models."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import _pybind_state

from .protocol import File
from .sessions import LoadedProvider
from .timing import ms_since


def compile_model(
    provider: LoadedProvider, model: File, output: File, route: str, embeds: bool
) -> float:
    """Compile through config entries (`keys`) or ModelCompiler, and return the milliseconds."""
    start = time.perf_counter()
    if route == "keys":
        provider.session(model, _keys(output, embeds))
    else:
        _through_compiler(provider, str(model), str(output), embeds)
    return ms_since(start)


def _through_compiler(provider: LoadedProvider, model: str, output: str, embeds: bool) -> None:
    if not hasattr(ort, "ModelCompiler"):
        raise RuntimeError(f"ONNX Runtime {ort.__version__} has no ModelCompiler")
    options = provider.session_options({})
    if provider.device is None:
        options.add_provider(provider.plan.provider, provider.options)
    compiler = ort.ModelCompiler(
        options,
        model,
        embed_compiled_data_into_model=embeds,
        # Its default, no optimization, also skips the dimension overrides.
        graph_optimization_level=options.graph_optimization_level,
    )
    compiler.compile_to_file(output)


def _keys(output: File, embeds: bool) -> dict[str, Any]:
    return {"ep.context_enable": 1, "ep.context_embed_mode": embeds, "ep.context_file_path": output}


def sharing_weights(provider: LoadedProvider, models: list[Path], outputs: list[Path]) -> float:
    """Compile the models so that they share one binary, and return the milliseconds."""
    sessions = []  # The last session writes the binary, and until then the others must live.
    start = time.perf_counter()
    for model, output in zip(models, outputs):
        keys = _keys(output, embeds=False)
        keys["ep.share_ep_contexts"] = 1
        keys["ep.stop_share_ep_contexts"] = output == outputs[-1]
        sessions.append(provider.session(model, keys))
    return ms_since(start)


def compatibility(provider: LoadedProvider, note: str) -> str | None:
    """Return ONNX Runtime's verdict on a compiled model's note, where it can give one."""
    judge = getattr(_pybind_state, "get_model_compatibility_for_ep_devices", None)
    if not judge or not provider.device:
        return None
    return str(judge([provider.device], note).name)
