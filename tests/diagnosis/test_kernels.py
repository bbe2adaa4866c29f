"""What a kernel registry says, for an error that names a kernel."""

from workbench.diagnosis.kernels.registry import Registry
from workbench.diagnosis.schemas import NO_LAST_VERSION


def test_an_open_ended_kernel_is_not_listed_for_a_later_version():
    kernel = {
        "operator": "Resize",
        "domain": "",
        "versions": [18, NO_LAST_VERSION],
        "types": {"T": ["tensor(float)"]},
    }
    registry = Registry("cpu", [kernel])
    assert registry.installed_kernels("Resize", 18, "1.0").data["types"] == {"T": ["float"]}
    later = registry.installed_kernels("Resize", 19, "1.0")
    assert later.data == {"onnxruntime": "1.0", "version": 19, "first_version": 18}
