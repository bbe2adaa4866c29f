"""Switch ONNX Runtime's profiler on, and read what it wrote. This imports no ONNX Runtime."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

KERNEL_SUFFIX = "_kernel_time"  # A node's event has the node's name, followed by this.
# Exactly as ONNX Runtime spaces it: a file that another tool rewrote is already escaped.
_NAME = re.compile(r'("name" :")(.*?)(","args" : )', re.DOTALL)


def profiling_options(prefix: Path) -> dict[str, Any]:
    """Return the session options that write a trace to a file whose path starts with `prefix`."""
    return {"enable_profiling": True, "profile_file_prefix": str(prefix)}


def end_profile(session: Any) -> list[dict[str, Any]]:
    """End the session's profiling, and return the events of its trace."""
    text = Path(session.end_profiling()).read_text("utf-8", "replace")
    try:
        return list(json.loads(text, strict=False))
    except ValueError:
        return list(json.loads(with_escaped_names(text), strict=False))


def with_escaped_names(text: str) -> str:
    """Escape the node names in a trace, which ONNX Runtime writes just as they are."""

    def escape(match: re.Match[str]) -> str:
        before, name, after = match.groups()
        return before + json.dumps(name)[1:-1] + after

    return _NAME.sub(escape, text)
