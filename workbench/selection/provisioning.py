"""List providers, add and remove them, and fetch whichever this machine needs."""

import contextlib
from collections.abc import Callable, Iterator

from workbench.catalog import fetching
from workbench.catalog.components import QNN, RUNTIME, SOFTWARE_GPU, WEBGPU, find_component
from workbench.catalog.table import Provider, find_provider
from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike
from workbench.measure.candidates import resolve
from workbench.measure.runtimes import Runtime, inspect_interpreter
from workbench.progress import announce
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.selection.inventory import Inventory, state_of, survey


def providers(
    action: str | None = None, name: str | None = None, *, python: PathLike | None = None
) -> Inventory:
    """Which providers run here? `providers("add", "qnn")` and `"remove"` change the cache first.

    Names: `qnn`, `software-gpu`, `webgpu`, `onnxruntime`.
    """
    if action is not None and action not in ("add", "remove"):
        raise WorkbenchError(f"There is no action '{action}'.", choices(action, ["add", "remove"]))
    interpreter = inspect_interpreter(python)
    if action is not None:
        if name is None:
            raise WorkbenchError(
                "No provider is named.", f"Try `workbench providers {action} qnn`."
            )
        component = find_component(name)
        if action == "add":
            fetching.fetch(component, interpreter.python, interpreter.version)
        else:
            fetching.remove(component, interpreter.version)
    try:
        return survey(python)
    except WorkbenchError as error:  # "None, and here is why" is an answer too.
        finding = Finding("no-runtime", "error", error.cause, error.remedy)
        environment = current_environment(interpreter.version)
        return Inventory(environment=environment, providers=(), findings=(finding,))


def fetch_runtime(python: PathLike | None = None) -> None:
    interpreter = inspect_interpreter(python)
    if not interpreter.has_runtime:
        fetching.fetch(RUNTIME, interpreter.python, interpreter.version)


def fetch_stand_ins(runtime: Runtime) -> None:
    """An emulated provider for each lesson that no provider of this machine could teach."""
    interpreter = runtime.interpreter

    def none_works(suits: Callable[[Provider], object]) -> bool:
        suitable = [t for t in resolve(None, None, runtime) if suits(t.provider)]
        return all(state_of(target).status != "ok" for target in suitable)

    if none_works(lambda provider: provider.memory):
        webgpu = find_provider("webgpu")
        if not runtime.includes(webgpu) and not interpreter.plugin_file(webgpu.plugin):
            with _optional():
                fetching.fetch(WEBGPU)
        if interpreter.lacks_vulkan_gpu:
            with _optional():
                fetching.fetch(SOFTWARE_GPU)
    has_qnn = interpreter.plugin_file(find_provider("qnn").plugin)
    if QNN.supported and not has_qnn and none_works(lambda provider: provider.writes_context):
        with _optional():
            fetching.fetch(QNN)


@contextlib.contextmanager
def _optional() -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        announce(f"{error.cause} Going on without it.")
