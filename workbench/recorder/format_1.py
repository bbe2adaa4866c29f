"""Apply a tuned folder of format 1, whose own tuned.py would drop the program's arguments.

Its plans do not say which arguments or inputs were measured, so only what is safe whatever they
were is applied.
"""

from __future__ import annotations

import ast
import mmap
import runpy
import sys
from pathlib import Path
from typing import Any

from .applying import apply_plans
from .arguments import NOT_STORED, ON_CPU, SessionRequest, settings_in
from .interception import FLUSH_DENORMALS
from .plans import LeftAloneError, TunedPlan, check_same_settings

# Such a model's file holds one of these names. A Dropout is random only in training mode.
_MAY_BE_RANDOM = (b"RandomNormal", b"RandomUniform", b"Multinomial", b"Bernoulli", b"Dropout")
_LOSSY_WORDS = ("int8", "fp16", "f16")  # in the name of a converted model, or a provider option
# Settings that start like this make a session write files, which a reused one would not do.
_WRITES_FILES = ("enable_profiling", "optimized_model_filepath", "ep.")
_AGAIN = "run `workbench tune` again"


def apply_folder(tuned_file: str) -> None:
    """Apply the plans in a tuned.py of format 1, without running that file."""
    folder = Path(tuned_file).parent
    plans: list[TunedPlan] = []
    for digest, entry in _read_models(Path(tuned_file)).items():
        plans.append(_Format1Plan(digest, entry, folder))
    apply_plans(sys.modules["onnxruntime"], plans, folder)


def _read_models(tuned_file: Path) -> dict[str, Any]:
    """Return the value of MODELS in that file: the old plans, by the digest of their model."""
    models = {}
    for node in ast.parse(tuned_file.read_bytes()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "MODELS":
            models.update(ast.literal_eval(node.value))
    return models


class _Format1Plan(TunedPlan):
    """A plan of format 1, with its keys translated to those of today's plans."""

    def __init__(self, digest: str, old: dict[str, Any], folder: Path) -> None:
        entry: dict[str, Any] = {**old, "digest": digest, "reuse": None}
        entry["session_options"] = dict(old.get("session_options", {}))
        if entry["session_options"].pop(FLUSH_DENORMALS, None):
            entry["omitted"] = "denormals as zero is not applied, since it reaches all other code"
        # A recipe may have one thread or need a lock, which only its code says.
        entry["one_run_at_a_time"] = False
        self._wants_reuse = "reuse" in old
        self._recipe_text = ""
        if "recipe" in old:
            self._recipe_text = (folder / old["recipe"]).read_text("utf-8")
            entry["one_run_at_a_time"] = "self.lock" in self._recipe_text
            if "options.intra_op_num_threads = 1\n" in self._recipe_text:
                entry["session_options"]["intra_op_num_threads"] = 1
        super().__init__(entry, folder)

    def check(self, request: SessionRequest) -> None:
        """Accept any arguments. `make` decides, as it takes the recipe's code to tell."""

    def make(self, request: SessionRequest) -> Any:
        """Return a session with what is safe of the plan, or raise LeftAloneError."""
        if "recipe" in self.entry:
            session = self._load_recipe(request)
        elif self.entry["session_options"] or self._may_reuse(request):
            options = request.copy_of_options(self.entry["session_options"])
            session = request.session(request.model, options)
        else:
            raise LeftAloneError(f"its old plan may not be safe here; {_AGAIN}")
        is_on_cpu = session.get_providers() == [ON_CPU]
        if is_on_cpu and self._may_reuse(request):
            self.entry["reuse"] = "shared"
        else:
            self.entry["reuse"] = None
        return session

    def _load_recipe(self, request: SessionRequest) -> Any:
        """Return the recipe's session, if it is made with all that the program asks for."""
        recipe = runpy.run_path(str(self.folder / self.entry["recipe"]))
        if self._is_lossy(recipe):
            raise LeftAloneError(f"its old plan is lossy, for inputs that are not known; {_AGAIN}")
        if FLUSH_DENORMALS in self._recipe_text:
            raise LeftAloneError(f"its old plan makes all code treat denormals as zero; {_AGAIN}")

        providers = [(recipe["PROVIDER"], recipe["PROVIDER_OPTIONS"])]
        recipes_request = request.with_arguments(recipe["MODEL"], recipe["_options"](), providers)
        given = _settings(request)
        check_same_settings(given, _settings(recipes_request), names=given)
        if NOT_STORED in given.values():
            raise LeftAloneError("the program gives it a stream or memory of its own")
        session = recipe["load"]()
        session._enable_fallback = request.wants_fallback
        return session

    def _is_lossy(self, recipe: dict[str, Any]) -> bool:
        marks = [f"{key}={value}" for key, value in recipe["PROVIDER_OPTIONS"].items()]
        is_converted = recipe["MODEL"].name != self.entry["name"]
        if is_converted:
            marks.append(recipe["MODEL"].name)
        text = " ".join(marks).lower()
        return any(word in text for word in _LOSSY_WORDS)

    def _may_reuse(self, request: SessionRequest) -> bool:
        settings = _settings(request)
        has_effects = any(name.startswith(_WRITES_FILES) for name in settings)
        is_plain = settings["providers"] == ON_CPU and "custom operators" not in settings
        return self._wants_reuse and is_plain and not has_effects and not _may_be_random(request)


def _settings(request: SessionRequest) -> dict[str, str]:
    return settings_in(request.description, request.ort.get_available_providers())


def _may_be_random(request: SessionRequest) -> bool:
    if isinstance(request.model, bytes):
        return any(name in request.model for name in _MAY_BE_RANDOM)
    with Path(request.model).open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with content:
        return any(content.find(name) >= 0 for name in _MAY_BE_RANDOM)
