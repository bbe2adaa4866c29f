"""ONNX Runtime writes node names into its traces without escaping them."""

from __future__ import annotations

import json
import re

# Exactly as ONNX Runtime spaces it: a file that another tool rewrote is already escaped.
_NAME = re.compile(r'("name" :")(.*?)(","args" : )', re.DOTALL)


def with_escaped_names(text: str) -> str:
    return _NAME.sub(lambda found: found[1] + json.dumps(found[2])[1:-1] + found[3], text)
