"""Every runtime and plugin that a request may use."""

import dataclasses
from dataclasses import dataclass

from workbench.arguments import Paths, as_paths
from workbench.eps import PROVIDERS, Provider, describe_provider, find_provider
from workbench.errors import WorkbenchError
from workbench.files import absolute
from workbench.runtime.client import WorkerError
from workbench.runtime.runtimes import Runtime, find_runtime, in_table_order
from workbench.worker import api

_REGISTER_SECONDS = 120


@dataclass(frozen=True)
class Machine:
    runtimes: list[Runtime]  # one for each interpreter; the first gives the reference
    plugins: list[Provider]  # given by path
    with_side_runtimes: bool

    @property
    def main(self) -> Runtime:
        return self.runtimes[0]

    def offered_by(self, runtime: Runtime) -> list[Provider]:
        beside = PROVIDERS if self.with_side_runtimes else []
        fetched = [each for each in beside if runtime.serving(each) is not runtime]
        return in_table_order([*runtime.providers, *fetched, *self.plugins])

    def find(self, name: str) -> Provider:
        names = [n for each in self.runtimes for n in (*each.listed, *each.interpreter.windows_ml)]
        found = find_provider(name, [*names, *(each.ort_name for each in self.plugins)])
        return next((each for each in self.plugins if each.name == found.name), found)


def survey_machine(pythons: Paths = None, plugins: Paths = None) -> Machine:
    """Interpreters that are named are measured as they are, with no fetched build beside them."""
    named = list(dict.fromkeys(as_paths(pythons)))
    runtimes = [find_runtime(python) for python in named or [""]]
    by_path = [each for path in as_paths(plugins) for each in _providers_in(path, runtimes[0])]
    return Machine(runtimes, by_path, with_side_runtimes=not named)


def _providers_in(path: str, runtime: Runtime) -> list[Provider]:
    library = absolute(path)
    remedy = "Give `--plugin` the library of a plugin provider: a .so, .dll or .dylib file."
    # A plugin on Vulkan shows a device only with a driver in place.
    try:
        with runtime.worker(
            _REGISTER_SECONDS, next(p for p in PROVIDERS if p.uses_vulkan)
        ) as child:
            names = child.call(api.plugins.names_in, library)
    except WorkerError as error:
        raise WorkbenchError(f"Cannot register {library}: {error.reason}.", remedy) from None
    # Some plugins take whatever name they are registered under, so the file's name counts too.
    known = [each for each in PROVIDERS if each.plugin and each.binary in library.name]
    found = known or [describe_provider(name) for name in names or [library.stem]]
    # Nothing says that an unknown provider on a CPU device is an emulator.
    return [
        dataclasses.replace(
            each, library=str(library), accelerator=each.accelerator and each in PROVIDERS
        )
        for each in found
    ]
