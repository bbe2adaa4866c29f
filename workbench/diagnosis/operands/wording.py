"""Put faults, limits and the sources of operands into sentences."""

from collections.abc import Iterable

from workbench.diagnosis.operands.dry_run import DryRunner, Fault, open_name
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.search import SizeLimit, SizeSearch
from workbench.diagnosis.operands.sizes import origin
from workbench.diagnosis.operands.sources import fixing, sources
from workbench.results.records import Finding
from workbench.results.text import dimensions, shell_word

_MOST_NAMED, _MOST_OPERANDS = 3, 8
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")


def quoted(names: Iterable[str]) -> str:
    every = [f"'{name}'" for name in names]
    if len(every) > _MOST_NAMED:
        return f"{', '.join(every[:_MOST_NAMED])} and {len(every) - _MOST_NAMED:,} more"
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def where_from(size: int) -> str:
    source = origin(size)
    if source.table:
        return f"the length of the constant '{source.table[0]}'"
    if source.kind == "input":
        return f"axis {source.axis} of the input '{source.name}'"
    if source.kind == "weight":
        return f"axis {source.axis} of the constant '{source.name}'"
    if source.kind == "number":
        return f"a value in the constant '{source.name}'"
    return f"computed from {quoted(sorted(source.opens))}" if source.opens else "a constant"


def table_of(rows: int) -> str:
    source = origin(rows)
    return f"the table '{source.name}' of {rows} rows" if source.name else f"a table of {rows} rows"


def what_fails(fault: Fault) -> str:
    """A clause, with the node as its subject."""
    node, mismatch = fault.node.title, fault.mismatch
    got, wanted = (f"{n:,} ({where_from(n)})" for n in (mismatch.got, mismatch.wanted))
    need = mismatch.need
    if fault.node.operator == "Reshape" and len(fault.operands) > 1:
        source, target = dimensions(fault.operands[0].sides), fault.operands[1].items
        return f"{node} cannot turn {source} into [{', '.join(map(str, target))}]"
    if need in ("channels", "features") and origin(mismatch.wanted).opens:
        need = "equal"
    return (
        f"{node} "
        + {
            "equal": f"needs two sizes to match: {got} and {wanted}",
            "elements": f"needs {wanted} elements, and gets {got}",
            "divisible": f"needs a multiple of {mismatch.wanted:,}, and gets {got}",
            "index": f"looks up index {mismatch.got:,} in {table_of(mismatch.wanted)}",
            "window": f"needs at least {mismatch.wanted:,} on axis {mismatch.axis}, and gets {got}",
            "channels": f"has weights for {mismatch.wanted:,} channels, and gets {got}",
            "features": f"has weights for {mismatch.wanted:,} features, and gets {got}",
            "count": f"takes the top {wanted} from only {got}",
            "state": f"has an initial state for a batch of {wanted}, and gets {got}",
        }[need]
    )


def allowed(limit: SizeLimit) -> str:
    return {
        "fixed": f"{limit.least}",
        "most": f"at most {limit.most}",
        "least": f"at least {limit.least}",
        "range": f"from {limit.least} to {limit.most}",
        "multiple": f"a multiple of {limit.stride}",
    }[limit.kind]


def condition(limit: SizeLimit) -> str:
    given = [f"{name}={size}" for name, size in limit.given.items()]
    return f" when {' and '.join(given[:_MOST_NAMED])}" if given else ""


def stated(
    limit: SizeLimit,
    search: SizeSearch,
    sizes: dict[str, int],
    gave: int | None = None,
    is_assumed: bool = False,
) -> Finding:
    """As an error. `sizes` work; `gave` is the size that did not, where that is known."""
    name, mismatch, node = limit.dimension, limit.fault.mismatch, limit.fault.node
    but = "" if gave is None else f", and you gave {gave}"
    but = f", and {gave} was assumed" if is_assumed else but
    rule = f"'{name}' must be {allowed(limit)}{condition(limit)}"
    if limit.kind == "most" and (mismatch.table or mismatch.need == "index"):
        rows = mismatch.table[1] if mismatch.table else mismatch.wanted
        message = f"The model has {rows} positions{but or f', so {rule}'}."
        if rows != limit.most and but:
            message = f"The model has {rows} positions, so {rule}{but}."
        remedy = (
            f"Truncate the input, or split it into parts, so that '{name}' is {allowed(limit)}."
        )
        return Finding("too-many-positions", "error", message, remedy)
    if limit.kind == "fixed" and search.is_batch(name):
        moved = dict.fromkeys((name, *limit.partners), limit.failing)
        walk = search.runner.walk(search.axes, sizes | moved)
        node = fixing(search.runner, walk, limit.fault, name)
        message = f"The export fixed batch {limit.least} in {node.title}{but}."
        message += f" The inputs still declare '{name}' as dynamic."
        return Finding("batch-fixed", "error", message, freeing(search.runner, limit.least or 1))
    if limit.kind == "multiple":
        message = f"The model is built for '{name}' to be {allowed(limit)}{but}."
        remedy = f"Resize or pad the input to {allowed(limit)}"
        if gave:
            below = gave // limit.stride * limit.stride
            remedy += f", such as {f'{below} or ' if below else ''}{below + limit.stride}"
        return Finding("size-not-multiple", "error", message, f"{remedy}.")
    if limit.kind == "least":
        remedy = f"Pad or enlarge the input, so that '{name}' is {allowed(limit)}."
        return Finding("size-too-small", "error", f"For this model {rule}{but}.", remedy)
    remedy = f"Give an input in which '{name}' is {allowed(limit)}."
    if is_exported(limit):
        message = f"The export fixed a size in {node.title}: {rule}{but}."
        remedy += " For other sizes, export again with that size taken from the input's shape."
    else:
        message = f"For this model {rule}{but}."
    return Finding("size-fixed", "error", message, remedy)


def is_exported(limit: SizeLimit) -> bool:
    """Whether a shape was written into the graph. Otherwise trained weights may set the limit."""
    mismatch = limit.fault.mismatch
    is_written = any(origin(size).kind == "number" for size in (mismatch.got, mismatch.wanted))
    return is_written or mismatch.need == "elements"


def freeing(runner: DryRunner, batch: int) -> str:
    return (
        f"Run it at batch {batch}, or free the batch with "
        f"`workbench prepare {shell_word(str(runner.graph.path))} --repair`."
    )


def must_agree(fault: Fault) -> Finding | None:
    """Where the node sets two inputs against each other."""
    mismatch = fault.mismatch
    sides = (mismatch.got, mismatch.wanted)
    first, second = (origin(side).opens for side in sides)
    if not (first and second) or first == second or mismatch.table or mismatch.need == "index":
        return None
    remedy = f"Give {quoted(sorted(first | second))} sizes that agree."
    if all(map(open_name, sides)):
        remedy = f"Give {where_from(sides[0])} and {where_from(sides[1])} the same size."
    message = f"The sizes of the inputs do not agree: {what_fails(fault)}."
    return Finding("sizes-disagree", "error", message, remedy)


def operand_sources(runner: DryRunner, node: Operation) -> str:
    """True of any node, whatever made it fail."""
    parts = []
    for ordinal, name in zip(_ORDINALS, node.inputs[:_MOST_OPERANDS], strict=False):
        if name:
            parts.append(f"its {ordinal} operand {_source(runner, name)}")
    where = f", inside {node.owner.title}" if node.owner else ""
    listed = sentence("; ".join(parts) or "it has no operands")
    return f"The node that failed is {node.title}{where}. {listed}"


def _source(runner: DryRunner, name: str) -> str:
    if constant := runner.constants.get(name):
        if constant.values is not None and constant.values.size <= _MOST_OPERANDS:
            return f"is the constant '{name}', [{', '.join(map(str, constant.items))}]"
        return f"is the constant '{name}' of {dimensions(constant.shape or ())}"
    if any(info.name == name for info in runner.graph.inputs):
        return f"is the input '{name}'"
    found = sources(runner, [(name, True)])
    parts = {
        "the values of": sorted(found.values),
        "the shape of": sorted(found.shapes - found.values),
        "the constant" if len(found.constants) == 1 else "the constants": found.constants,
    }
    listed = ", and ".join(f"{what} {quoted(names)}" for what, names in parts.items() if names)
    return f"comes from {listed or 'no input and no constant'}"
