"""The errors that ONNX Runtime is known to give. Those of one provider are in `eps/errors`."""

from workbench.diagnosis.logs.known import installation, models, runs, settings, tools
from workbench.eps import PROVIDERS, Provider
from workbench.eps.symptom import Symptom

GENERAL = {
    "Installation": installation.SYMPTOMS,
    "Settings and the Python API": settings.SYMPTOMS,
    "Models": models.SYMPTOMS,
    "Runs": runs.SYMPTOMS,
    "Quantization and other tools": tools.TOOLS,
    "C, C#, Java and JavaScript": tools.OTHER_LANGUAGES,
}
# A provider's own come first, since they know more about an error that others have too.
SYMPTOMS: list[tuple[Symptom, Provider | None]] = [
    *((each, provider) for provider in PROVIDERS for each in provider.errors.symptoms),
    *((each, None) for group in GENERAL.values() for each in group),
]
# Their remedy is to run `doctor`, so it does not repeat them.
REFERS_TO_DOCTOR = {"missing-library", "dll-dependency", "provider-fallback", "cudnn-unavailable", "provider-not-in-build", "broken-install"}  # fmt: skip
