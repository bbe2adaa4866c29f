"""Put faults, limits and the sources of operands into sentences."""

from collections.abc import Iterable
from typing import Any

from workbench.diagnosis.operands.dry_run import DryRunner, Fault
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.search import SizeLimit, SizeSearch
from workbench.diagnosis.operands.sizes import open_name, origin
from workbench.diagnosis.operands.sources import fixing, value_sources
from workbench.results.records import Finding
from workbench.results.text import dimensions, shell_word

# Longer lists would say more, and make a sentence hard to read.
_MOST_NAMED = 3
_MOST_VALUES_SHOWN = 8
# Only so many operands are described.
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")


def quoted(names: Iterable[str]) -> str:
    """List names in quotes, as in "'a', 'b' and 'c'". Further ones are only counted."""
    words = [f"'{name}'" for name in names]
    if len(words) > _MOST_NAMED:
        return f"{', '.join(words[:_MOST_NAMED])} and {len(words) - _MOST_NAMED:,} more"
    if len(words) > 1:
        return f"{', '.join(words[:-1])} and {words[-1]}"
    return "".join(words)


def named_in_message(names: Iterable[str]) -> list[str]:
    """Return, for a finding's data, the names that `quoted` shows of these when they are sorted."""
    return sorted(names)[:_MOST_NAMED]


def sentence(text: str) -> str:
    """Give a clause a capital letter and a full stop."""
    return f"{text[:1].upper()}{text[1:]}."


def where_from(size: int) -> str:
    """Say where a size comes from."""
    source = origin(size)
    if source.table:
        return f"the length of the constant '{source.table.name}'"
    if source.kind == "input":
        return f"axis {source.axis} of the input '{source.name}'"
    if source.kind == "weight":
        return f"axis {source.axis} of the constant '{source.name}'"
    if source.kind == "number":
        return f"a value in the constant '{source.name}'"
    if source.opens:
        return f"computed from {quoted(sorted(source.opens))}"
    return "a constant"


def table_of(rows: int) -> str:
    """Describe the table that has this size as its number of rows."""
    if name := origin(rows).name:
        return f"the table '{name}' of {rows} rows"
    return f"a table of {rows} rows"


def what_fails(fault: Fault) -> str:
    """Describe a fault in a clause, with the node as its subject."""
    node = fault.node.title
    mismatch = fault.mismatch
    if _is_reshape(fault):
        shape = dimensions(fault.operands[0].sides)
        return f"{node} cannot turn {shape} into {_bracketed(fault.operands[1].items)}"
    need = mismatch.need
    if need in ("channels", "features") and origin(mismatch.wanted).opens:
        need = "equal"  # The other operand is no weight.
    got = f"{mismatch.got:,} ({where_from(mismatch.got)})"
    wanted = f"{mismatch.wanted:,} ({where_from(mismatch.wanted)})"
    clauses = {
        "equal": f"needs two sizes to match: {got} and {wanted}",
        "elements": f"needs {wanted} elements, and gets {got}",
        "divisible": f"needs a multiple of {mismatch.wanted:,}, and gets {got}",
        "index": f"looks up index {mismatch.got:,} in {table_of(mismatch.wanted)}",
        "window": f"needs at least {mismatch.wanted:,} on axis {mismatch.axis}, and gets {got}",
        "channels": f"has weights for {mismatch.wanted:,} channels, and gets {got}",
        "features": f"has weights for {mismatch.wanted:,} features, and gets {got}",
        "count": f"takes the top {wanted} from only {got}",
        "state": f"has an initial state for a batch of {wanted}, and gets {got}",
    }
    return f"{node} {clauses[need]}"


def fault_data(fault: Fault) -> dict[str, Any]:
    """Return, for a finding's data, the operator and the sizes that `what_fails` states."""
    data: dict[str, Any] = {"operator": fault.node.operator}
    if not _is_reshape(fault):
        data["got"] = int(fault.mismatch.got)
        data["wanted"] = int(fault.mismatch.wanted)
    return data


def _is_reshape(fault: Fault) -> bool:
    return fault.node.operator == "Reshape" and len(fault.operands) > 1


def _bracketed(items: list[Any]) -> str:
    return f"[{', '.join(map(str, items))}]"


def allowed(limit: SizeLimit) -> str:
    """Say which sizes a limit allows, in words that can follow "must be"."""
    return {
        "fixed": f"{limit.least}",
        "most": f"at most {limit.most}",
        "least": f"at least {limit.least}",
        "range": f"from {limit.least} to {limit.most}",
        "multiple": f"a multiple of {limit.stride}",
    }[limit.kind]


def _rule(limit: SizeLimit) -> str:
    rule = f"'{limit.dimension}' must be {allowed(limit)}"
    if not limit.given:
        return rule
    conditions = [f"{name}={size}" for name, size in limit.given.items()]
    return f"{rule} when {' and '.join(conditions[:_MOST_NAMED])}"


def _limit_data(limit: SizeLimit) -> dict[str, Any]:
    data: dict[str, Any] = {"dimension": limit.dimension}
    if limit.least is not None:
        data["least"] = int(limit.least)
    if limit.most is not None:
        data["most"] = int(limit.most)
    if limit.kind == "multiple":
        data["stride"] = limit.stride
    return data


def stated(
    limit: SizeLimit,
    search: SizeSearch,
    sizes: dict[str, int],
    gave: int | None = None,
    is_assumed: bool = False,
) -> Finding:
    """State a limit as an error. `sizes` work; `gave` is the size that did not, if it is known.

    The subject is the node if the message names one, and otherwise the dimension. So a limit that
    holds in both branches of an If gives equal findings.
    """
    data = _limit_data(limit)
    but = ""  # the end of a sentence that states the limit
    if gave is not None:
        data["size"] = int(gave)
        but = f", and {gave} was assumed" if is_assumed else f", and you gave {gave}"

    if limit.kind == "most" and limit.fault.mismatch.is_beyond_table:
        return _too_many_positions(limit, but, data)
    if limit.kind == "fixed" and search.is_batch(limit.dimension):
        return _batch_fixed(limit, search, sizes, but, data)
    if limit.kind == "multiple":
        return _not_multiple(limit, gave, but, data)

    name = limit.dimension
    message = f"For this model {_rule(limit)}{but}."
    if limit.kind == "least":
        remedy = f"Pad or enlarge the input, so that '{name}' is {allowed(limit)}."
        return Finding("size-too-small", "error", message, remedy, subject=name, data=data)
    remedy = f"Give an input in which '{name}' is {allowed(limit)}."
    subject = name
    if is_exported(limit):
        subject = limit.fault.node.label
        message = f"The export fixed a size in {limit.fault.node.title}: {_rule(limit)}{but}."
        remedy += " For other sizes, export again with that size taken from the input's shape."
    return Finding("size-fixed", "error", message, remedy, subject=subject, data=data)


def _too_many_positions(limit: SizeLimit, but: str, data: dict[str, Any]) -> Finding:
    name = limit.dimension
    mismatch = limit.fault.mismatch
    rows = mismatch.table.length if mismatch.table else mismatch.wanted
    if but and rows == limit.most:
        message = f"The model has {rows} positions{but}."
    else:
        message = f"The model has {rows} positions, so {_rule(limit)}{but}."
    remedy = f"Truncate the input, or split it into parts, so that '{name}' is {allowed(limit)}."
    data = data | {"positions": int(rows)}
    return Finding("too-many-positions", "error", message, remedy, subject=name, data=data)


def _batch_fixed(
    limit: SizeLimit, search: SizeSearch, sizes: dict[str, int], but: str, data: dict[str, Any]
) -> Finding:
    name = limit.dimension
    failing = dict.fromkeys((name, *limit.partners), limit.failing)
    walk = search.runner.walk(search.axes, sizes | failing)
    node = fixing(search.runner, walk, limit.fault, name)
    message = (
        f"The export fixed batch {limit.least} in {node.title}{but}. "
        f"The inputs still declare '{name}' as dynamic."
    )
    remedy = freeing(search.runner, limit.least or 1)
    return Finding("batch-fixed", "error", message, remedy, subject=node.label, data=data)


def _not_multiple(limit: SizeLimit, gave: int | None, but: str, data: dict[str, Any]) -> Finding:
    name = limit.dimension
    message = f"The model is built for '{name}' to be {allowed(limit)}{but}."
    remedy = f"Resize or pad the input to {allowed(limit)}"
    if gave:
        below = gave // limit.stride * limit.stride
        above = below + limit.stride
        if below:
            remedy += f", such as {below} or {above}"
        else:
            remedy += f", such as {above}"
    return Finding("size-not-multiple", "error", message, f"{remedy}.", subject=name, data=data)


def is_exported(limit: SizeLimit) -> bool:
    """Say whether a shape in the graph sets the limit. Otherwise trained weights may set it."""
    mismatch = limit.fault.mismatch
    is_written = any(origin(size).kind == "number" for size in (mismatch.got, mismatch.wanted))
    return is_written or mismatch.need == "elements"


def freeing(runner: DryRunner, batch: int) -> str:
    """Return the remedy for a batch that the export fixed."""
    return (
        f"Run it at batch {batch}, or free the batch with "
        f"`workbench prepare {shell_word(str(runner.graph.path))} --repair`."
    )


def must_agree(fault: Fault) -> Finding | None:
    """Return a finding if the node sets the sizes of two inputs against each other."""
    mismatch = fault.mismatch
    if not mismatch.is_between_open_sizes or mismatch.is_beyond_table:
        return None
    if origin(mismatch.got).opens == origin(mismatch.wanted).opens:
        return None
    if open_name(mismatch.got) and open_name(mismatch.wanted):
        remedy = f"Give {where_from(mismatch.got)} and {where_from(mismatch.wanted)} the same size."
    else:
        remedy = f"Give {quoted(sorted(mismatch.opens))} sizes that agree."
    message = f"The sizes of the inputs do not agree: {what_fails(fault)}."
    return Finding(
        "sizes-disagree", "error", message, remedy, subject=fault.node.label, data=fault_data(fault)
    )


def operand_sources(runner: DryRunner, node: Operation) -> str:
    """Say where a failed node's operands come from. That is true whatever made it fail."""
    clauses = []
    for ordinal, name in zip(_ORDINALS, node.inputs, strict=False):
        if name:
            clauses.append(f"its {ordinal} operand {_source(runner, name)}")
    title = node.title
    if node.owner:
        title += f", inside {node.owner.title}"
    operands = sentence("; ".join(clauses) or "it has no operands")
    return f"The node that failed is {title}. {operands}"


def _source(runner: DryRunner, name: str) -> str:
    if constant := runner.constants.get(name):
        if constant.values is not None and constant.values.size <= _MOST_VALUES_SHOWN:
            return f"is the constant '{name}', {_bracketed(constant.items)}"
        return f"is the constant '{name}' of {dimensions(constant.shape or ())}"
    if any(info.name == name for info in runner.graph.inputs):
        return f"is the input '{name}'"

    sources = value_sources(runner, name)
    parts = []
    if sources.values:
        parts.append(f"the values of {quoted(sorted(sources.values))}")
    if only_shapes := sources.shapes - sources.values:
        parts.append(f"the shape of {quoted(sorted(only_shapes))}")
    if len(sources.constants) == 1:
        parts.append(f"the constant {quoted(sources.constants)}")
    elif sources.constants:
        parts.append(f"the constants {quoted(sources.constants)}")
    if not parts:
        return "comes from no input and no constant"
    return f"comes from {', and '.join(parts)}"
