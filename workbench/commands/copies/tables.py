"""The ledger, and the other tables of `copies`."""

from workbench.commands.copies.result import WAYS, Copies, Transfer
from workbench.results.text import Row, span


def further_tables(result: Copies) -> dict[str, list[Row]]:
    shown = result.strategies
    leanest_first = sorted(shown, key=lambda each: each is not result.leanest)
    tokens: list[Row] = [
        {
            "strategy": each.name,
            "tokens": each.tokens,
            f"first token ms ({result.evidence})": each.first_token_ms,
            f"tokens per second ({result.evidence})": each.tokens_per_second,
        }
        for each in shown
        if each.tokens
    ]
    return {
        "Tokens": tokens,
        "Ledger": [_entry(each.name, row) for each in leanest_first for row in each.transfers],
        "Not in the totals": [_entry(each.name, row) for each in shown for row in each.set_apart],
        "Saving against plain run": _savings(result) if result.has_device_memory else [],
        "Operators that change a shape": [
            {
                "operator": each.operator,
                "writes": "a graph output" if each.writes_output else "an inner tensor",
                "ms, smallest": each.ms[0],
                "ms, largest": each.ms[-1],
                "verdict": each.verdict,
            }
            for each in result.aliasing
        ],
    }


def _entry(strategy: str, row: Transfer) -> Row:
    return {
        "strategy": strategy,
        "tensor": row.tensor,
        "way": WAYS[row.direction],
        "cause": f"{row.cause} for {row.node}" if row.node else row.cause,
        "count": row.count,
        "bytes": row.total_bytes,
        "ms (estimated)": row.ms,
    }


def _savings(result: Copies) -> list[Row]:
    return [
        {
            "strategy": each.name,
            "bytes above the least": each.total_bytes - result.least_bytes,
            "ms by the ledger (estimated)": saving.estimated_ms,
            f"ms by the clock ({result.evidence})": saving.measured_ms,
            "95% interval": span(saving.ci_ms),
            "estimate inside it": saving.agrees,
        }
        for each in result.strategies[1:]
        for saving in [result.saving(each.name)]
    ]
