"""The programs that checks start, as a user would start theirs."""

import dataclasses
import json
import os
import sys
from pathlib import Path

from workbench.commands.tune.script import needed_environment
from workbench.measure.candidates import Target

WATCHED_RUNS = 3
_RECIPE_USER = """import runpy, sys
sys.modules["workbench"] = None
import numpy as np
recipe = runpy.run_path(sys.argv[1])
session = recipe["load"]()
outputs = []
for file in sys.argv[3:]:
    outputs.append(np.array(recipe["run"](session, dict(np.load(file)))[0]))
np.save(sys.argv[2], outputs)
"""
_WATCHED = f"""import json, sys
import numpy as np
from workbench.worker.protocol import RuntimePlan, SessionPlan
from workbench.worker.runtime import load_runtime
with open(sys.argv[1], "rb") as file:
    runtime, plan = json.load(file)
load_runtime(RuntimePlan(**runtime))
from workbench.worker.sessions import LoadedProvider
session = LoadedProvider(SessionPlan(**plan)).session(sys.argv[2])
for _ in range({WATCHED_RUNS}):
    session.run(None, dict(np.load(sys.argv[3])))
"""


def recipe_user(folder: Path) -> list[str]:
    """Write a program that uses a recipe, and return its command.

    It takes the recipe, a file for the outputs, and files of inputs.
    """
    script = folder / "use_recipe.py"
    script.write_text(_RECIPE_USER, "utf-8")
    return [sys.executable, str(script)]


def recipe_environment(target: Target) -> dict[str, str]:
    """Put what the workbench fetched on the paths, as if the user had installed it."""
    plan = target.runtime_plan
    needed = needed_environment(target)
    library_path = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
    plugin_packages = [str(Path(file).parents[1]) for file in plan.plugins.values()]
    searched_first = {
        "PYTHONPATH": [*plan.paths, *plugin_packages],
        library_path: [needed.pop(library_path, ""), *plan.library_folders],
    }
    variables = dict(os.environ)
    for name, folders in searched_first.items():
        variables[name] = os.pathsep.join(filter(None, [*folders, variables.get(name)]))
    return variables | needed


def watched_program(folder: Path, target: Target) -> list[str]:
    """Write a program that runs a model on the provider, and return its command.

    It takes the model and a file of inputs.
    """
    plans = [dataclasses.asdict(target.runtime_plan), dataclasses.asdict(target.session_plan({}))]
    plans_file = folder / "plans.json"
    plans_file.write_text(json.dumps(plans), "utf-8")
    script = folder / "program.py"
    script.write_text(_WATCHED, "utf-8")
    return [sys.executable, str(script), str(plans_file)]
