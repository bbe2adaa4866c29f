"""Tell whether a provider runs on software that stands in for its hardware."""

from workbench.eps import Provider
from workbench.measure.candidates import Target
from workbench.results.records import Device
from workbench.runtime.runtimes import Interpreter

_MICROSOFT_SOFTWARE_ADAPTER = 0x1414  # the vendor id of Windows' software renderer


def is_emulated(target: Target, device: Device | None) -> bool:
    """Return whether a target is emulated on this device. None means that it names no device."""
    return runs_on_software(
        target.provider,
        target.runtime.interpreter,
        on_arm=target.runtime.environment.on_arm,
        device_kind=device.kind if device else None,
        vendor_id=device.vendor_id if device else None,
    )


def runs_on_software(
    provider: Provider,
    interpreter: Interpreter | None,
    *,
    on_arm: bool,
    device_kind: str | None,
    vendor_id: int | None,
) -> bool:
    """Return whether these facts show a software device. Pass None for what is not known."""
    if provider.uses_vulkan and interpreter is not None and interpreter.lacks_vulkan_gpu:
        return True
    if device_kind is None:
        # Built in, it names no device; its hardware exists only beside Arm processors.
        return bool(provider.emulator_options) and not on_arm
    is_software_device = device_kind == "CPU" or vendor_id == _MICROSOFT_SOFTWARE_ADAPTER
    return provider.accelerator and is_software_device
