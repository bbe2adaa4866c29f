"""A tuned model in plain ONNX Runtime: `session = load()`, then `run(session, inputs)`.

The folder may be moved as a whole. Its settings were measured on one machine.
"""

from pathlib import Path

import onnxruntime as ort

HERE = Path(__file__).absolute().parent
MODEL = HERE / "model/dense.onnx"
PROVIDER = "CPUExecutionProvider"
PROVIDER_OPTIONS = {}
INPUTS = {'x': ('float32', [1, 64])}


def _options():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return options


def _session(model, options):
    providers = [(PROVIDER, PROVIDER_OPTIONS)]
    session = ort.InferenceSession(str(model), options, providers, enable_fallback=0)
    session.disable_fallback()
    return session


def load():
    """A session on PROVIDER. It raises where ONNX Runtime would quietly use another."""
    return _session(MODEL, _options())


def run(session, inputs):
    """From a dict of arrays by name to the list of outputs, as `session.run` gives it."""
    return session.run(None, inputs)
