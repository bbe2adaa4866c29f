"""Traces in the form that ONNX Runtime writes."""

import json

from support import ROOT

import workbench as wb

RECORDING = ROOT / "data" / "recordings" / "encoder_webgpu.json.gz"


def event(name, start, duration, thread=1, operator="Add", on="CPU", **more):
    row = {"cat": "Session", "tid": thread, "dur": duration, "ts": start, "name": name, "args": {}}
    if name not in ("model_run", "SequentialExecutor::Execute"):
        arguments = {"op_name": operator, "provider": f"{on}ExecutionProvider", **more}
        row.update(cat="Node", name=f"{name}_kernel_time", args=arguments)
    return row


def runs_of(runs, waiting=0):
    """Each run is a list of (name, duration) or (name, duration, arguments of `event`)."""
    events = []
    now = 0
    for nodes in runs:
        start = now
        for name, duration, *more in nodes:
            events.append(event(name, now, duration, **dict(*more)))
            now += duration
        events.append(event("model_run", start, now + waiting - start))
        now += waiting + 10
    return events


def read(tmp_path, content, **arguments):
    file = tmp_path / "trace.json"
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return wb.read_trace(file, **arguments)
