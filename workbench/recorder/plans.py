"""A plan: how a tuned session differs from the one that was measured. In each tuned.py too."""

from __future__ import annotations

import functools
import runpy
import types
from pathlib import Path
from typing import Any

from .arguments import SessionRequest, settings_in
from .interception import WEIGHTS_FOLDER, config_entries, content_digest, file_stamp

_MOST_NAMED = 3  # differences, so that the reason stays on one line


class LeftAloneError(Exception):
    """Why a session is made as the program asked."""


class TunedPlan:
    """An entry of MODELS. The head of tuned.py explains its keys."""

    def __init__(self, entry: dict[str, Any], folder: Path) -> None:
        self.entry = entry
        self.folder = folder

    def check(self, request: SessionRequest) -> None:
        """Raise unless this plan was measured on a session with these arguments."""
        available = set(request.ort.get_available_providers()) - set(self.entry["skipped"])
        measured = settings_in(self.entry["measured"], available)
        given = settings_in(request.description, available)
        check_same_settings(given, measured, {**given, **measured})

    def make(self, request: SessionRequest) -> Any:
        if "left_alone" in self.entry:
            raise LeftAloneError(self.entry["left_alone"])
        changes = dict(self.entry.get("session_options", {}))
        provider = self.entry["provider"]

        def on_own_providers(model: Any, options: Any, **cache_options: str) -> Any:
            provider_options = {**self.entry.get("provider_options", {}), **cache_options}
            return request.session(model, options, {provider: provider_options})

        if "recipe" not in self.entry:
            session = on_own_providers(request.model, request.copy_of_options(changes))
        else:
            changes[WEIGHTS_FOLDER] = None  # The recipe's model has its weights beside it.
            new_options = functools.partial(request.copy_of_options, changes)
            recipe = runpy.run_path(str(self.folder / self.entry["recipe"]))
            changes_provider = self.entry.get("changes_provider")
            new_session = recipe["_session"] if changes_provider else on_own_providers
            if "_open" in recipe:  # It keeps a compiled model from one start to the next.
                session = recipe["_open"](new_session, new_options)
            else:
                session = new_session(str(recipe["MODEL"]), new_options())
            self._show_original_interface(session)

        first = next(name for name in session.get_providers() if name not in self.entry["skipped"])
        if first != provider:
            raise LeftAloneError(f"it was tuned on {provider}, and here it gets {first}")
        return session

    def _show_original_interface(self, session: Any) -> None:
        """A conversion may rename sizes and add metadata, which some libraries read."""
        interface = self.entry["interface"]
        for attribute in ("_inputs_meta", "_outputs_meta"):
            ports = interface[attribute]
            if ports != ports_of(getattr(session, attribute)):
                setattr(session, attribute, [types.SimpleNamespace(**port) for port in ports])
        if interface["_model_meta"] != metadata_of(session):
            session._model_meta = types.SimpleNamespace(**interface["_model_meta"])


def ports_of(ports: Any) -> list[dict[str, Any]]:
    return [{"name": port.name, "type": port.type, "shape": port.shape} for port in ports]


def metadata_of(session: Any) -> dict[str, Any]:
    metadata = session.get_modelmeta()
    return {name: getattr(metadata, name) for name in dir(metadata) if not name.startswith("_")}


def check_same_settings(given: dict[str, str], measured: dict[str, str], names: Any) -> None:
    differences = []
    for name in names:
        if given.get(name) != measured.get(name):
            now = given.get(name, "not set")
            then = measured.get(name, "not set")
            differences.append(f"{name} is {now} here, and was {then}")
    if differences:
        listed = "; ".join(differences[:_MOST_NAMED])
        raise LeftAloneError(f"it was tuned with other arguments ({listed})")


class PlanFinder:
    """Finds the plan for a session by the content of its model, and by its arguments."""

    def __init__(self, plans: list[TunedPlan]) -> None:
        self.plans = plans
        self._digests = {plan.entry["stamp"]: plan.entry["digest"] for plan in plans}
        self._last_bytes: tuple[bytes, str | None] = (b"", None)  # with their digest

    def __call__(self, request: SessionRequest) -> TunedPlan:
        if not request.is_known:
            raise LeftAloneError("its SessionOptions were made before tuned.py was imported")
        if request.description["has_own_weights"]:
            raise LeftAloneError("the program gives it weights of its own")
        digest = self._digest(request)
        refusal = LeftAloneError("it is not a model that was tuned")
        for plan in self.plans:
            if plan.entry["digest"] == digest:
                try:
                    plan.check(request)
                except LeftAloneError as error:
                    refusal = error
                else:
                    return plan
        raise refusal

    def _digest(self, request: SessionRequest) -> str | None:
        """A file is read only if it has the size of a tuned model, and is not that very file."""
        entries = [plan.entry for plan in self.plans]
        last_bytes, last_digest = self._last_bytes
        self._last_bytes = (b"", None)
        if isinstance(request.model, bytes):
            alike = [entry for entry in entries if entry["file_bytes"] == len(request.model)]
            if not alike:
                return None
            digest = last_digest
            if request.model != last_bytes:
                weights_folder = Path(config_entries(request.calls).get(WEIGHTS_FOLDER, ""))
                digest = content_digest(request.model, weights_folder)
            # Hashing at each request would cost much of what reuse saves. Comparing is far quicker.
            if all(entry.get("reuse") and not entry["data_files"] for entry in alike):
                self._last_bytes = (request.model, digest)
            return digest

        path = Path(request.model).absolute()
        size = path.stat().st_size if path.is_file() else None
        for entry in entries:
            weights = entry["data_files"]
            if entry["file_bytes"] == size and all((path.parent / w).exists() for w in weights):
                stamp = file_stamp(path, weights)
                if stamp not in self._digests:
                    self._digests[stamp] = content_digest(path, path.parent)
                if self._digests[stamp] == entry["digest"]:
                    return str(entry["digest"])
        return None
