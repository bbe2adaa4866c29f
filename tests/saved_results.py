"""Saved results, changed to say what a test needs, and a report of them."""

from msgspec.structs import replace
from support import ROOT

import workbench as wb
from workbench.batch.report.relevance import for_this_user, without_idle_tuning
from workbench.batch.report.request import ReportRequest
from workbench.batch.report.result import Lesson
from workbench.batch.report.summary import summarize
from workbench.commands.tune.result import Usage
from workbench.results.records import Agreement, Comparison

SAVED = ROOT / "tests" / "saved" / "format-1"
MATCH = Agreement("match", 0, 1e-3)


def saved(kind):
    return wb.load(SAVED / f"{kind}.json")


def usage(ms):
    times = dict.fromkeys(("input_ms", "latency_ms", "p99_ms", "cpu_ms"), ms)
    return Usage(calls=100, start_ms=100, peak_bytes=10**8, held_bytes=10**8, **times)


def tuned(speedup, **changes):
    gain = {"speedup": speedup, "before": usage(8), "after": usage(8 / speedup), "pairs": ((1, 2),)}
    gain |= {"steps": ("1 thread",), "verdict": "faster", "agreement": MATCH, "is_lossy": False}
    gain |= {"objective": "latency", "evidence": "measured", "provider": "cpu", "baseline": "cpu"}
    gain |= {"speedup_ci": (0.9 * speedup, 1.1 * speedup), "untried": ("no spinning",)}
    return replace(saved("tune"), **gain | changes)


def compiled(speedup, **changes):
    result = saved("compile")
    source = result.variant("source")
    faster = replace(
        source,
        name="optimized",
        first_result_ms=source.first_result_ms / speedup,
        first_result_ratio=Comparison(1 / speedup, None, "faster"),
        saved_ms=1,
        agreement=MATCH,
    )
    fields = {"variants": (source, faster), "best": "optimized", "evidence": "measured"}
    return replace(result, provider="cpu", **fields | changes)


def prepared(**changes):
    first = replace(saved("prepare").steps[0], median_ms=4)
    faster = Comparison(0.25, None, "faster")
    step = replace(first, name="int8-static", lossy=True, cosine=0.995, against_first=faster)
    fields = {
        "steps": (first, step),
        "provider": "cpu",
        "evidence": "measured",
        "inputs_supplied": 0,
    }
    return replace(saved("prepare"), **fields | changes)


def summarized(results, folder, **asked):
    request = ReportRequest(**asked)
    sections = [Lesson(name=name, title=name, status="ok", seconds=1) for name in results]
    sections, results = for_this_user(sections, results, request)
    summary, findings = summarize(sections, results, request, folder)
    sections, _ = without_idle_tuning(sections, results, summary)
    return replace(
        saved("report"), lessons=tuple(sections), findings=tuple(findings), summary=summary
    )
