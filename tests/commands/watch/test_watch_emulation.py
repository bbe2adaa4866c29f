"""`watch` knows every software device that `select` knows, so `--require` cannot pass on one."""

from types import SimpleNamespace

import pytest

from workbench.commands.watch import summaries

MICROSOFT = 0x1414
NVIDIA = 0x10DE


@pytest.mark.parametrize(
    ("provider", "machine", "device", "is_emulated"),
    [
        ("QNNExecutionProvider", "AMD64", None, True),
        ("QNNExecutionProvider", "ARM64", None, False),
        ("DmlExecutionProvider", "AMD64", ("GPU", MICROSOFT), True),
        ("DmlExecutionProvider", "AMD64", ("GPU", NVIDIA), False),
        ("CPUExecutionProvider", "AMD64", ("CPU", MICROSOFT), False),
    ],
)
def test_a_recorded_session_on_a_software_device(
    monkeypatch, provider, machine, device, is_emulated
):
    monkeypatch.setattr("platform.machine", lambda: machine)
    note = {"device_kinds": {}, "vendor_ids": {}}
    if device:
        kind, vendor_id = device
        note = {"device_kinds": {provider: kind}, "vendor_ids": {provider: vendor_id}}
    assert summaries._is_emulated(provider, SimpleNamespace(note=note)) == is_emulated
