"""Rules of the source that no linter checks."""

import ast
import re
from collections import Counter

from support import ROOT

TREES = [ast.parse(file.read_text("utf-8")) for file in (ROOT / "workbench").rglob("*.py")]
NODES = [node for tree in TREES for node in ast.walk(tree)]


def is_text(node):
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def test_each_type_name_has_one_definition():
    top = [node for tree in TREES for node in tree.body]
    names = Counter(node.name for node in top if isinstance(node, ast.ClassDef))
    assigned = (ast.unparse(node.targets[0]) for node in top if isinstance(node, ast.Assign))
    names.update(name for name in assigned if re.match("[A-Z][a-z]", name))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_text_is_multiplied_by_a_condition():
    products = [n for n in NODES if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Mult)]
    assert [
        ast.unparse(n)
        for n in products
        if is_text(n.left) and not isinstance(n.right, ast.Constant)
    ] == []


def test_nothing_branches_on_the_wording_of_a_message():
    searches = [
        n for n in NODES if isinstance(n, ast.Compare) and isinstance(n.ops[0], ast.In | ast.NotIn)
    ]
    ours = re.compile(r"\b(cause|reason|remedy|message|detail|why|steps|note)$")
    found = [n for n in searches if is_text(n.left) and ours.search(ast.unparse(n.comparators[0]))]
    assert [ast.unparse(n) for n in found] == []
