"""A workbench for ONNX Runtime: `import workbench as wb`.

The names in __init__.pyi are imported on first use, so that a command pays only for what it needs.
"""

import os

import lazy_loader

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
