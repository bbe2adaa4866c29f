"""Rules of the source that no linter checks."""

import ast
import re
from collections import Counter

import pytest
from support import ROOT

PACKAGE = ROOT / "workbench"
TREES = {}
for file in PACKAGE.rglob("*.py"):
    TREES[file.relative_to(PACKAGE).as_posix()] = ast.parse(file.read_text("utf-8"))

# Expressions that hold sentences of ours, wherever they stand.
OUR_WORDING = re.compile(
    r"""( \b(remedy|headline|footnote)
        | (?<!\bnode\.)\btitle  # A node's title is its name.
        | (?<!\blogged)\.message  # ONNX Runtime wrote what is logged.
        )$""",
    re.VERBOSE,
)
# These hold ours too, except in the modules whose job is to read ONNX Runtime's own sentences.
ANY_WORDING = re.compile(r"\b(cause|reason|message|detail|why|steps?|note)$")
READERS_OF_ERRORS = (
    "diagnosis/",
    "commands/explain/kernel_lookup.py",
    "commands/explain/verbose.py",
    "commands/inspect/outline.py",
    "runtime/memory_shortage.py",
)
SEARCHES_OF_TEXT = ("startswith", "endswith", "find", "rfind")
SEARCHES_BY_PATTERN = ("search", "match", "fullmatch")
KEEP_THE_WORDS = ("lower", "upper", "casefold", "strip", "lstrip", "rstrip")


def is_text(node):
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def method_of(node):
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr
    return None


def spelling_of(node):
    """Return an expression's source, without the `.lower()` or the like at its end."""
    while method_of(node) in KEEP_THE_WORDS:
        node = node.func.value
    return ast.unparse(node)


def searched_by(node):
    """Return the expressions in which this node looks for some text."""
    if method_of(node) in SEARCHES_OF_TEXT:
        return [node.func.value]
    if method_of(node) in SEARCHES_BY_PATTERN:
        return node.args
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
        [container, *_] = node.comparators
        # A number, too, may be in a list of steps.
        is_constant = is_text(node.left) or ast.unparse(node.left).isupper()
        if is_constant or not spelling_of(container).endswith(("step", "steps")):
            return [container]
    return []


def compared_by(node):
    """Return the expressions that this node compares, as a whole, with other text."""
    if not isinstance(node, ast.Compare):
        return []
    if isinstance(node.ops[0], ast.In | ast.NotIn) or is_text(node.comparators[0]):
        return [node.left]
    return []


def branches_on_wording(tree, *, reads_errors=False):
    """Return the expressions of a module whose value depends on how a message is worded."""
    branches = []
    for node in ast.walk(tree):
        searched = [spelling_of(part) for part in searched_by(node)]
        # A bare name, such as a `title` that is looked up, is no result's sentence.
        compared = [
            spelling_of(part) for part in compared_by(node) if not isinstance(part, ast.Name)
        ]
        is_ours = any(map(OUR_WORDING.search, searched + compared))
        may_be_ours = not reads_errors and any(map(ANY_WORDING.search, searched))
        if is_ours or may_be_ours:
            branches.append(ast.unparse(node))
    return branches


def test_each_type_name_has_one_definition():
    definitions = Counter()
    for tree in TREES.values():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                definitions[node.name] += 1
            elif isinstance(node, ast.Assign):
                name = ast.unparse(node.targets[0])
                if re.match("[A-Z][a-z]", name):
                    definitions[name] += 1
    assert [name for name, count in definitions.items() if count > 1] == []


def test_no_text_is_multiplied_by_a_condition():
    products = []
    for tree in TREES.values():
        for node in ast.walk(tree):
            is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
            if is_product and is_text(node.left) and not isinstance(node.right, ast.Constant):
                products.append(ast.unparse(node))
    assert products == []


def test_nothing_branches_on_the_wording_of_a_message():
    branches = []
    for name, tree in TREES.items():
        reads_errors = name.startswith(READERS_OF_ERRORS)
        for branch in branches_on_wording(tree, reads_errors=reads_errors):
            branches.append(f"{name}: {branch}")
    assert branches == []


@pytest.mark.parametrize(
    "source",
    [
        "'too slow' in reason",
        "TRACE_IT in finding.remedy",
        "FLUSHED in step",
        "finding.remedy not in said",
        "_ABOUT_NVIDIA.search(finding.message)",
        "re.search('GPU', finding.message.lower())",
        "attempt.reason.startswith('it is')",
        "step.endswith(name)",
        "table.title == 'Shapes'",
    ],
)
def test_a_branch_on_wording_is_found(source):
    assert len(branches_on_wording(ast.parse(source))) == 1
