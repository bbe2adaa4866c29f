"""Run a model, a loop or a pipeline under each strategy, counting and timing what crosses."""

import contextlib
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import Pairs
from workbench.commands.copies.aliasing import measure_aliasing
from workbench.commands.copies.cases import file_setup, loop_setup, naming
from workbench.commands.copies.findings import copies_findings
from workbench.commands.copies.measuring import check_at_batch_of_two, measure_strategies
from workbench.commands.copies.recording import record_strategies
from workbench.commands.copies.request import pipeline_file, read_loop
from workbench.commands.copies.result import Copies
from workbench.files import PathLike, scratch_folder
from workbench.measure.candidates import Candidates
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings, SharedOptions
from workbench.models.element_types import check_numpy_types
from workbench.models.locate import DEFAULT_MODEL
from workbench.options import PROVIDER_FLAG, Flag, PythonOnly


def copies(
    model: PathLike = DEFAULT_MODEL,
    provider: Annotated[Candidates, PROVIDER_FLAG] = None,
    *,
    pipeline: Annotated[PathLike | None, Flag("FILE.py")] = None,
    feed: Annotated[Pairs, Flag("OUT=IN", repeatable=True)] = None,
    steps: Annotated[int | str | None, Flag("N")] = None,
    aliasing: bool = False,
    allow_unavailable: Annotated[bool, PythonOnly()] = False,
    **settings: SharedOptions,
) -> Copies:
    """Count host-device copies with and without IO binding.

    Args:
        model: The model: a path, hf:OWNER/REPO/FILE or sample:NAME.
        provider: An execution provider, such as cpu, cuda, webgpu or qnn. Of several, the first
            that has device memory is used. In Python: also a `Candidate`.
        pipeline: A Python file that connects several models. Their copies are counted together.
            Give it instead of a model.
        feed: Run the model in a loop, and feed this output back to this input. Without it, one run
            is measured. In Python: `{"output": "input"}`.
        steps: The number of steps of the loop or the pipeline. A loop has 30 by default.
        aliasing: Also time the operators that only change a shape.
        allow_unavailable: If the provider cannot run, measure the CPU and add a finding, instead of
            raising an error.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        The bytes copied and the time taken by each strategy.
    """
    parsed = Settings.parse(settings)
    name_and_file = pipeline_file(model, pipeline, feed)
    with contextlib.ExitStack() as stack:
        # A single model is measured as a pipeline too: a loop of one or more steps.
        if name_and_file:
            name, file = name_and_file
            folder = stack.enter_context(scratch_folder())
            setup = file_setup(name, file, provider, steps, parsed, folder)
            experiment = stack.enter_context(setup.experiment)
        else:
            experiment = Experiment(model, provider, parsed)
            check_numpy_types(experiment.workload.graph, "workbench copies")
            fed_back, step_count = read_loop(experiment.workload.graph, feed, steps)
            stack.enter_context(experiment)
            setup = loop_setup(experiment, fed_back, step_count)
        stack.enter_context(naming(setup.record.name, setup.case.pipeline.graphs))

        verified, recorder, findings = record_strategies(setup, allow_unavailable)
        result = measure_strategies(setup, verified, recorder)
        if aliasing:
            with recorder.process.building():
                operators = measure_aliasing(recorder.pipeline, experiment.scratch)
            result = replace(result, aliasing=operators)
        result = check_at_batch_of_two(result, setup, recorder)
    return result.with_findings([*copies_findings(result, recorder), *findings])
