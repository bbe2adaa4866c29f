"""Findings about where a trial ran and whether it was right, shared by all experiments."""

from collections import Counter

from workbench.measure.experiment import Trial
from workbench.results.records import Finding
from workbench.results.text import counted, number

_BEARABLE = 0.3  # Beyond this an output is not imprecise but another one.


def placement_findings(trial: Trial) -> list[Finding]:
    label, own = trial.target.label, trial.target.provider.name
    on_cpu = Counter(trial.placement.get("cpu", {}))
    total = sum(trial.nodes.values())
    findings = []
    if own != "cpu" and on_cpu:
        operators = ", ".join(f"{count} {name}" for name, count in on_cpu.most_common(6))
        operators += ", …" if len(on_cpu) > 6 else ""
        message = f"{label} leaves {on_cpu.total()} of {counted(total, 'node')} on the CPU"
        mostly = on_cpu.total() > total / 2
        findings.append(
            Finding(
                "mostly-on-cpu" if mostly else "nodes-on-cpu",
                "warning" if mostly else "info",
                f"{message}: {operators}.",
                "Shape arithmetic there is harmless; `workbench copies` counts what the rest move.",
            )
        )
    if trial.target.runtime_plan.preload_cuda:
        message = f"{label} was loaded after `onnxruntime.preload_dlls()`."
        remedy = "Call that in your program too, or it may fall back to the CPU without a word."
        findings.append(Finding("cuda-preloaded", "info", message, remedy))
    return findings


def agreement_findings(trial: Trial) -> list[Finding]:
    label, agreement = trial.target.label, trial.agreement
    if agreement.verdict == "differ":
        message = f"{label} gives other outputs than the CPU: {agreement.detail}."
        remedy = "Do not use it for this model."
        if agreement.error is not None:
            message += f" The tolerance is {agreement.tolerance:g}."
        if agreement.error is not None and agreement.error < _BEARABLE:
            enough = number(agreement.error * 1.1)
            remedy += f" If your task bears that error, give `--tolerance {enough}`."
        return [Finding("outputs-differ", "error", message, remedy)]
    if agreement.verdict == "unproven" and trial.target.provider.name != "cpu":
        message = f"That {label} computes the right outputs is unproven: {agreement.detail}."
        remedy = "Give real inputs with `--inputs FILE.npz`, or a smaller `--tolerance`."
        return [Finding("agreement-unproven", "warning", message, remedy)]
    return []
