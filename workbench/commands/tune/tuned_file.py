"""Write tuned.py, which gives an unmodified program its tuned settings."""

import ast
import functools
from collections.abc import Sequence
from pathlib import Path

from workbench import recorder
from workbench.commands.tune.plans import ModelPlan
from workbench.commands.tune.script import literal
from workbench.runtime.programs import TUNED_FILE

# Each comes after those that it imports.
_MODULES = ("interception", "arguments", "plans", "reuse", "checked_calls", "applying")
_HEAD = '''"""Tuned settings for a program's ONNX Runtime sessions. It needs only onnxruntime.

Put this folder on the path, and write `import tuned` before the program makes any session or
SessionOptions. A session that no plan fits is left alone, and a line on standard error says why.
"""

from __future__ import annotations

{imports}

import onnxruntime

FORMAT = 2
# A plan applies to a session whose model has that SHA-256 `digest`, whose arguments are those that
# were `measured`, and which then runs on `provider`. The `skipped` providers take no nodes, and may
# be listed or not. It changes only these things:
#   session_options, provider_options  replace the program's values for these keys
#   recipe            has the model to load instead; the program still sees the old `interface`,
#                     and a call that feeds a weight runs on the original
#   changes_provider  the recipe's provider takes the place of the program's
#   input_limits      a call with values outside (least, greatest, least peak) runs on the original
#   reuse             a session that is made again is the earlier one; a freed one is kept only
#                     until a model that is not in `kept_beside` is loaded
MODELS = {models}
'''
_END = """FOLDER = Path(__file__).absolute().parent
apply_plans(onnxruntime, [TunedPlan(entry, FOLDER) for entry in MODELS], FOLDER)
"""


def write_tuned(folder: Path, plans: Sequence[ModelPlan]) -> Path:
    """Write and return tuned.py: the plans, and then a copy of the modules that apply them."""
    imports, bodies = _copied_code()
    head = _HEAD.format(imports=imports, models=literal(list(plans)))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TUNED_FILE).write_text("\n\n\n".join([head.strip(), *bodies, _END]), "utf-8")
    return folder / TUNED_FILE


@functools.cache
def _copied_code() -> tuple[str, list[str]]:
    """Return the imports of all modules, and the code of each one below its imports."""
    imports = set()
    bodies = []
    for name in _MODULES:
        source = Path(recorder.__file__).with_name(f"{name}.py").read_text("utf-8")
        statements = ast.parse(source).body
        nodes = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in nodes[1:]:  # The first is of `__future__`.
            is_relative = isinstance(node, ast.ImportFrom) and node.level > 0
            if not is_relative:
                imports.add(ast.unparse(node))
        lines = source.splitlines(keepends=True)
        bodies.append("".join(lines[nodes[-1].end_lineno :]).strip())
    ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
    return "\n".join(ordered), bodies
