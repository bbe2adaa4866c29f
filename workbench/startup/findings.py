"""What a compilation means for the user."""

import math

from workbench.results.records import Finding
from workbench.results.text import counted, duration, number
from workbench.startup.result import Compilation


def startup_findings(result: Compilation) -> list[Finding]:
    if result.artifact is None:
        return []
    findings = [
        _verdict(result),
        Finding(
            f"cache-{result.cache}",
            "info",
            f"Cache {result.cache}: {result.cache_reason}. The compiled model has "
            f"{counted(result.ep_context_nodes, 'EPContext node')}; it loaded in a new process "
            "and gave the outputs of its source.",
            f"Ship `{result.artifact}` together with the files beside it.",
        ),
    ]
    if result.evidence == "emulated":
        message = (
            f"{result.provider} ran on its emulator. Compiling and loading are real; the first "
            "run, and with it the time to first result, says nothing about hardware."
        )
        remedy = "Compile again on the device that you ship to, or name its chip in `--option`."
        findings.append(Finding("emulated", "info", message, remedy))
    return findings


def _verdict(result: Compilation) -> Finding:
    session, whole = result.create_ratio, result.first_result_ratio
    assert session is not None and whole is not None and result.compile_ms is not None
    source, compiled = result.variant("source"), result.variant("compiled")
    # An engine may be built in the first run, so either figure can show the gain.
    if whole.verdict != "slower" and "faster" in (session.verdict, whole.verdict):
        saved = source.create_ms - compiled.create_ms
        if session.verdict != "faster":
            saved = source.first_result_ms - compiled.first_result_ms
        starts = math.ceil(result.compile_ms / max(saved, 1e-3))
        message = (
            f"The compiled model saves {duration(saved)} at each start, and its session is created "
            f"{number(1 / session.ratio)}× as fast. Compiling took {duration(result.compile_ms)}, "
            f"which is paid back after {counted(starts, 'start')}."
        )
        remedy = (
            "Compile once, at install or first start, and load the compiled model from then on."
        )
        return Finding("compile-pays", "info", message, remedy)
    if session.verdict == whole.verdict == "undecided":
        message = f"{result.headline} That difference is within the noise of these processes."
        return Finding("compile-undecided", "info", message, "Repeat this on a quieter machine.")
    message = f"{result.headline} Compiling is not worth it here."
    return Finding("compile-not-worth-it", "info", message, "Keep loading the source model.")
