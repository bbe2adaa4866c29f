"""What `footprint` says about a build: what to ship, and which GPUs it suits."""

from collections.abc import Iterator

from workbench.commands.footprint.result import BuildLibrary, Footprint
from workbench.results.records import Finding
from workbench.results.text import size

_MOST_NAMED = 6  # unused libraries in a sentence. They are the largest, and so matter most.


def findings_of(
    result: Footprint, chosen: list[BuildLibrary], needs_arm: set[str]
) -> Iterator[Finding]:
    """Give all findings about a build.

    `chosen` has the libraries of the providers that were named. `needs_arm` has the GPUs that come
    with a processor for which this build is not.
    """
    if result.libraries[0].format == "Mach-O":
        message = "This is a macOS build: library sizes are shown, but not their dependencies."
        yield Finding("dependencies-not-read", "info", message, "Run `otool -L` on them.")
    if result.to_ship:
        yield _external_libraries(result, chosen)
    for gpu in result.gpus:
        yield from _about_gpu(result, gpu, needs_arm)
    if result.build_command:
        message = (
            "You can build ONNX Runtime from source with only these providers, and with code for "
            "only these GPUs."
        )
        remedy = f"In a clone of ONNX Runtime, run `{result.build_command}`."
        yield Finding("build-command", "info", message, remedy)
    if result.loaded:
        yield from _unused_libraries(result, chosen)


def _external_libraries(result: Footprint, chosen: list[BuildLibrary]) -> Finding:
    who = "The providers that you named need" if chosen else "The build needs"
    message = f"{who} these libraries, which are not in the build: {', '.join(result.to_ship)}."
    remedy = (
        "Ship the libraries of the providers that you use, even if this machine has them. A "
        "driver's libraries are installed with the driver."
    )
    data = {"libraries": result.to_ship}
    return Finding("external-libraries", "info", message, remedy, data=data)


def _about_gpu(result: Footprint, gpu: str, needs_arm: set[str]) -> Iterator[Finding]:
    has = f"This build has {result.architectures or 'no CUDA provider'}"
    data = {"architectures": result.architectures}
    if gpu in needs_arm:
        message = f"{gpu} cannot run it. Its processor is Arm, and this build is for x86."
        remedy = "Use a build for aarch64, or build one on that machine."
        processors = {"processor": "Arm", "built_for": "x86"}
        yield Finding("gpu-not-supported", "error", message, remedy, subject=gpu, data=processors)
    elif result.gpus[gpu] == "cannot run":
        message = f"{gpu} cannot run it. {has}."
        remedy = "Use another version, or build one."
        yield Finding("gpu-not-supported", "error", message, remedy, subject=gpu, data=data)
    elif result.gpus[gpu] != "native":
        message = f"On {gpu} it is compiled at start-up, which is slow. {has}."
        remedy = "Keep the folder in CUDA_CACHE_PATH persistent, or build for that GPU."
        yield Finding("gpu-needs-compilation", "warning", message, remedy, subject=gpu, data=data)


def _unused_libraries(result: Footprint, chosen: list[BuildLibrary]) -> Iterator[Finding]:
    used = {library.name for library in result.loaded}
    unused = []
    for library in result.libraries:
        # A provider that was named must ship, even if it could not run here.
        if library.file_name not in used and library not in chosen:
            unused.append(library)
    if not unused:
        return
    names = [library.file_name for library in unused[:_MOST_NAMED]]
    unused_bytes = sum(library.file_bytes for library in unused)
    yield Finding(
        "unused-libraries",
        "info",
        f"On {result.loaded_for}, this model never loads {size(unused_bytes)} of the build: "
        f"{', '.join(names)}.",
        "Leave them out of what you ship, and test the result with real inputs.",
        subject=result.loaded_for or "",
        data={"libraries": names, "unused_bytes": unused_bytes},
    )
