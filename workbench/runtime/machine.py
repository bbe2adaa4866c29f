"""Every runtime and plugin that a request may use."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from workbench.arguments import Paths, as_paths
from workbench.eps import PROVIDERS, Provider, describe_provider, find_provider
from workbench.errors import WorkbenchError
from workbench.files import absolute
from workbench.runtime.client import WorkerError
from workbench.runtime.runtimes import Runtime, find_runtime, in_table_order
from workbench.worker import api

_REGISTER_SECONDS = 120  # only against a hang: a large library may load slowly


@dataclass(frozen=True)
class Machine:
    """The runtimes and plugins that one request chooses its candidates from."""

    runtimes: list[Runtime]  # one for each interpreter; the first gives the reference
    plugins: list[Provider]  # given by path
    with_side_runtimes: bool

    @property
    def main(self) -> Runtime:
        """The runtime that gives the reference."""
        return self.runtimes[0]

    def offered_by(self, runtime: Runtime) -> list[Provider]:
        """Return the runtime's providers, those of builds fetched beside it, and the plugins."""
        fetched = []
        if self.with_side_runtimes:
            for provider in PROVIDERS:
                if runtime.serving(provider) is not runtime:
                    fetched.append(provider)
        return in_table_order([*runtime.providers, *fetched, *self.plugins])

    def find(self, name: str) -> Provider:
        """Return the provider of that name. A plugin that was given by path comes first."""
        ort_names: list[str] = []
        for runtime in self.runtimes:
            ort_names += runtime.listed
            ort_names += runtime.interpreter.windows_ml
        ort_names += [plugin.ort_name for plugin in self.plugins]
        provider = find_provider(name, ort_names)
        for plugin in self.plugins:
            if plugin.name == provider.name:
                return plugin
        return provider


def survey_machine(pythons: Paths = None, plugins: Paths = None) -> Machine:
    """Find the runtime of each interpreter, or else of this one, and each plugin's providers.

    Interpreters that are named are measured as they are, with no fetched build beside them.
    """
    named = list(dict.fromkeys(as_paths(pythons)))
    runtimes = [find_runtime(python) for python in named]
    if not runtimes:
        runtimes.append(find_runtime())
    by_path = []
    for path in as_paths(plugins):
        by_path += _providers_in(path, runtimes[0])
    return Machine(runtimes, by_path, with_side_runtimes=not named)


def _providers_in(path: str, runtime: Runtime) -> list[Provider]:
    library = absolute(path)
    names = _registered_names(library, runtime) or [library.stem]
    # Some plugins take whatever name they are registered under, so the file's name counts too.
    providers = [known for known in PROVIDERS if known.plugin and known.binary in library.name]
    if not providers:
        providers = [describe_provider(name) for name in names]
    by_path = []
    for provider in providers:
        # Nothing says that an unknown provider on a CPU device is an emulator.
        accelerator = provider.accelerator and provider in PROVIDERS
        by_path.append(dataclasses.replace(provider, library=str(library), accelerator=accelerator))
    return by_path


def _registered_names(library: Path, runtime: Runtime) -> list[str]:
    # A plugin on Vulkan shows a device only with a driver in place.
    on_vulkan = next(provider for provider in PROVIDERS if provider.uses_vulkan)
    try:
        with runtime.worker(_REGISTER_SECONDS, on_vulkan) as child:
            return child.call(api.plugins.names_in, library)
    except WorkerError as error:
        remedy = "Give `--plugin` the library of a plugin provider: a .so, .dll or .dylib file."
        raise WorkbenchError(f"Cannot register {library}: {error.reason}.", remedy) from None
