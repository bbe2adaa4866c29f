"""Read a provider's kernel registry, which tells why a node stayed on the CPU."""

import dataclasses
import functools
from typing import TYPE_CHECKING

from workbench.eps import describe_provider
from workbench.errors import ProviderError
from workbench.files import write_file
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.verify import VerifiedSession
from workbench.worker import api
from workbench.worker.protocol import KernelInfo

if TYPE_CHECKING:
    from workbench.diagnosis.kernels.registry import Registry


def read_registry(verified: VerifiedSession, experiment: Experiment) -> "Registry":
    """Return the registry of the session's last provider before the CPU."""
    # A provider that takes every node needs no diagnosis.
    from workbench.diagnosis.kernels.registry import Registry

    target = verified.target
    if target.provider.fallbacks:
        last = describe_provider(target.provider.fallbacks[-1])
        target = dataclasses.replace(target, provider=last, options={})
    name = target.provider.name
    if target.provider.builds_engine:
        return Registry(name, [], compiles=True)
    if kernels := _kernels(target, experiment):
        return Registry(name, kernels)

    launch_once = functools.cache(lambda: experiment.launch(target))

    def takes(model: bytes) -> bool:
        child = launch_once()
        file = child.worker.folder / "node.onnx"
        write_file(file, model)
        return child.call(api.node_survey.takes_all, child.provider, file)

    return Registry(name, [], takes=takes)


def _kernels(target: Target, experiment: Experiment) -> list[KernelInfo]:
    """Ask for the kernels. That can crash, so each attempt has a child of its own."""
    provider = target.provider
    # As a plugin, its registry can be read even where another provider's libraries are missing.
    as_plugin = provider.plugin_copies(target.runtime.binaries(provider))
    for library in (None, *as_plugin):
        try:
            with experiment.launch(target) as child:
                kernels = child.call(api.node_survey.kernels, provider.ort_name, library)
        except ProviderError:
            continue
        if kernels:
            return kernels
    return []
