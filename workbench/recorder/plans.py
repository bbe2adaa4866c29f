"""A plan: how a tuned session differs from the one that was measured. In each tuned.py too."""

from __future__ import annotations

import functools
import runpy
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .arguments import SessionRequest, settings_in
from .interception import WEIGHTS_FOLDER, config_entries, content_digest, file_stamp

_MOST_DIFFERENCES_NAMED = 3  # so that the reason stays on one line


class LeftAloneError(Exception):
    """A session is made as the program asked, and the message says why."""


class TunedPlan:
    """An entry of MODELS. The head of tuned.py explains its keys."""

    def __init__(self, entry: dict[str, Any], folder: Path) -> None:
        self.entry = entry
        self.folder = folder

    @property
    def replaceable_weights(self) -> set[str]:
        """The weights that a call may feed to the program's own model, but not to the recipe's."""
        ports = self.entry.get("interface", {}).get("_overridable_initializers", [])
        return {port["name"] for port in ports}

    def check(self, request: SessionRequest) -> None:
        """Raise LeftAloneError unless this plan was measured on a session with these arguments."""
        available = set(request.ort.get_available_providers()) - set(self.entry["skipped"])
        measured = settings_in(self.entry["measured"], available)
        given = settings_in(request.description, available)
        check_same_settings(given, measured, names={**given, **measured})

    def make(self, request: SessionRequest) -> Any:
        """Return the tuned session, or raise LeftAloneError if the plan does not hold here."""
        if "left_alone" in self.entry:
            raise LeftAloneError(self.entry["left_alone"])
        if "recipe" in self.entry:
            session = self._make_from_recipe(request)
        else:
            options = request.copy_of_options(self.entry.get("session_options"))
            session = self._make_on_programs_providers(request, request.model, options)

        tuned_on = self.entry["provider"]
        first = next(name for name in session.get_providers() if name not in self.entry["skipped"])
        if first != tuned_on:
            raise LeftAloneError(f"it was tuned on {tuned_on}, and here it gets {first}")
        return session

    def _make_on_programs_providers(
        self, request: SessionRequest, model: Any, options: Any, **cache_options: str
    ) -> Any:
        provider_options = {**self.entry.get("provider_options", {}), **cache_options}
        return request.session(model, options, {self.entry["provider"]: provider_options})

    def _make_from_recipe(self, request: SessionRequest) -> Any:
        changes = dict(self.entry.get("session_options", {}))
        changes[WEIGHTS_FOLDER] = None  # The recipe's model has its weights beside it.
        new_options = functools.partial(request.copy_of_options, changes)

        recipe = runpy.run_path(str(self.folder / self.entry["recipe"]))
        if self.entry.get("changes_provider"):
            new_session = recipe["_session"]
        else:
            new_session = functools.partial(self._make_on_programs_providers, request)

        if "_open" in recipe:  # It keeps a compiled model from one start to the next.
            session = recipe["_open"](new_session, new_options)
        else:
            session = new_session(str(recipe["MODEL"]), new_options())
        self._show_original_interface(session)
        return session

    def _show_original_interface(self, session: Any) -> None:
        """Make the session report the inputs, outputs and metadata of the program's own model.

        A conversion may rename sizes and add metadata, which some libraries read.
        """
        interface = self.entry["interface"]
        for attribute in ("_inputs_meta", "_outputs_meta", "_overridable_initializers"):
            ports = interface.get(attribute, [])
            if ports != ports_of(getattr(session, attribute)):
                setattr(session, attribute, [types.SimpleNamespace(**port) for port in ports])
        if interface["_model_meta"] != metadata_of(session):
            session._model_meta = types.SimpleNamespace(**interface["_model_meta"])


def ports_of(ports: Any) -> list[dict[str, Any]]:
    """Return a session's inputs or outputs as plain data."""
    return [{"name": port.name, "type": port.type, "shape": port.shape} for port in ports]


def metadata_of(session: Any) -> dict[str, Any]:
    """Return the metadata of a session's model as plain data."""
    metadata = session.get_modelmeta()
    return {name: getattr(metadata, name) for name in dir(metadata) if not name.startswith("_")}


def check_same_settings(
    given: dict[str, str], measured: dict[str, str], names: Iterable[str]
) -> None:
    """Raise LeftAloneError if a setting with one of these names is not as it was measured."""
    differences = []
    for name in names:
        if given.get(name) != measured.get(name):
            now = given.get(name, "not set")
            then = measured.get(name, "not set")
            differences.append(f"{name} is {now} here, and was {then}")
    if differences:
        listed = "; ".join(differences[:_MOST_DIFFERENCES_NAMED])
        raise LeftAloneError(f"it was tuned with other arguments ({listed})")


class PlanFinder:
    """Finds the plan for a session by the content of its model, and by its arguments."""

    def __init__(self, plans: list[TunedPlan]) -> None:
        self.plans = plans
        self._digests = {plan.entry["stamp"]: plan.entry["digest"] for plan in plans}
        # The last model that came as bytes, and its digest. They are one value, so that another
        # thread never sees one model with the digest of another.
        self._last_bytes: tuple[bytes, str | None] = (b"", None)

    def __call__(self, request: SessionRequest) -> TunedPlan:
        """Return the plan for this request, or raise LeftAloneError."""
        if not request.is_known:
            raise LeftAloneError("its SessionOptions were made before tuned.py was imported")
        if request.description["has_own_weights"]:
            raise LeftAloneError("the program gives it weights of its own")
        digest = self._digest(request)
        refusal = LeftAloneError("it is not a model that was tuned")
        for plan in self.plans:
            if plan.entry["digest"] != digest:
                continue
            try:
                plan.check(request)
            except LeftAloneError as error:
                refusal = error
            else:
                return plan
        raise refusal

    def _digest(self, request: SessionRequest) -> str | None:
        """Return the digest of the requested model, or None if it cannot be a tuned one."""
        if isinstance(request.model, bytes):
            return self._digest_of_bytes(request)
        self._last_bytes = (b"", None)
        return self._digest_of_file(Path(request.model).absolute())

    def _digest_of_bytes(self, request: SessionRequest) -> str | None:
        last_bytes, last_digest = self._last_bytes
        self._last_bytes = (b"", None)
        size = len(request.model)
        entries = [plan.entry for plan in self.plans if plan.entry["file_bytes"] == size]
        if not entries:
            return None

        if request.model == last_bytes:
            digest = last_digest
        else:
            weights_folder = Path(config_entries(request.calls).get(WEIGHTS_FOLDER, ""))
            digest = content_digest(request.model, weights_folder)
        # Hashing at each request would cost much of what reuse saves. Comparing is far quicker.
        if all(entry.get("reuse") and not entry["data_files"] for entry in entries):
            self._last_bytes = (request.model, digest)
        return digest

    def _digest_of_file(self, path: Path) -> str | None:
        """Read the file only if it has the size of a tuned model, and is not that very file."""
        if not path.is_file():
            return None
        size = path.stat().st_size
        for plan in self.plans:
            weights = plan.entry["data_files"]
            if plan.entry["file_bytes"] != size:
                continue
            if not all((path.parent / name).exists() for name in weights):
                continue
            stamp = file_stamp(path, weights)
            if stamp not in self._digests:
                self._digests[stamp] = content_digest(path, path.parent)
            if self._digests[stamp] == plan.entry["digest"]:
                return str(plan.entry["digest"])
        return None
