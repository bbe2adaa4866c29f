"""Tune a model, a recorded program or a pipeline."""

import math
import os
import time
from typing import Annotated

from workbench.arguments import is_unset
from workbench.commands.copies.request import given_pipeline
from workbench.commands.tune.confirmation import conclude
from workbench.commands.tune.findings import busy_findings
from workbench.commands.tune.frames import FrameLoop
from workbench.commands.tune.goal import Goal, TuningRequest
from workbench.commands.tune.model import (
    claim_folder,
    measure_frames,
    plan_experiment,
    search_model,
    summarize,
    write_folder,
)
from workbench.commands.tune.program.command import tune_command
from workbench.commands.tune.program.pipeline import tune_pipeline
from workbench.commands.tune.program.run import check_request, tune_recording
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.result import OBJECTIVES, Tuning
from workbench.commands.watch.saved import open_recording
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.settings import Settings, SharedOptions
from workbench.models.locate import DEFAULT_MODEL
from workbench.options import OUT_FOLDER_FLAG, PROVIDER_FLAG, Flag, Positional, PythonOnly
from workbench.runtime.programs import Words


def tune(
    model: PathLike = DEFAULT_MODEL,
    providers: Annotated[Candidates, PROVIDER_FLAG] = None,
    *,
    command: Annotated[Words | None, Positional("[-- COMMAND…]", repeatable=True)] = None,
    rerun: bool = False,
    out: Annotated[PathLike, OUT_FOLDER_FLAG] = "workbench-recipe",
    objective: Annotated[str | None, Flag("NAME", choices=OBJECTIVES)] = None,
    min_cosine: Annotated[float | str | None, Flag("X")] = None,
    max_p99: Annotated[float | str | None, Flag("MS", label="Max p99 (ms)", is_check=True)] = None,
    fps: Annotated[float | str | None, Flag("N", label="Frame rate", is_check=True)] = None,
    pre: Annotated[str | None, Flag("FILE.py:FUNCTION", label="Preprocessing")] = None,
    post: Annotated[str | None, Flag("FILE.py:FUNCTION", label="Postprocessing")] = None,
    pipeline: Annotated[PathLike | None, Flag("FILE.py")] = None,
    steps: Annotated[int | str | None, Flag("N")] = None,
    denormals_as_zero: bool = False,
    allow_unavailable: Annotated[bool, PythonOnly()] = False,
    **settings: SharedOptions,
) -> Tuning:
    """Find the best way to run a model or a program, and write it as plain code.

    fp16 and int8 are tried only if you allow a loss, as with `max_changed="2%"`. The search goes
    on until all is tried, unless a `budget` limits the whole wait. If you interrupt it, the best
    result so far is used.

    Args:
        model: A model, or the folder that `watch` wrote. A recording is replayed, and its program
            is not started.
        providers: An execution provider, such as cpu, cuda, webgpu or qnn. By default, all that
            ONNX Runtime lists. In Python: also a `Candidate`.
        command: A program. It runs once, to be recorded. In Python: `["python", "app.py"]`.
        rerun: Also run the command several times, with and without the result, to measure the whole
            and compare its output.
        out: The folder to write the recipe to.
        objective: What to improve: latency (the default), p99, throughput, cpu, startup or memory.
        min_cosine: Allow fp16 and int8 if the outputs keep their answers, and this cosine
            similarity.
        max_p99: A limit on the p99 latency of a request, in ms. Fail if it is not met. In Python:
            `.fits` says whether it is.
        fps: Fail unless 99% of the frames finish in time at this frame rate. In Python: `.fits`
            says whether they do.
        pre: The function that makes the inputs of each frame. In Python: `"FILE.py:FUNCTION"`.
        post: The function that receives the outputs of each frame. In Python: `"FILE.py:FUNCTION"`.
        pipeline: A Python file that connects several models, as for `copies`.
        steps: The number of steps of the pipeline.
        denormals_as_zero: Let `run` treat denormal numbers as zero, which also reaches the
            program's own code.
        allow_unavailable: If the provider cannot run, measure the CPU and add a finding, instead of
            raising an error.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        What was tried, and the gain. `.verdict` is `faster`, `keep-defaults` or `inconclusive`, and
        `.recipe` is the script in that folder.
    """
    began = time.monotonic()
    parsed = Settings.parse(settings)
    loop = FrameLoop.read(fps, pre, post)
    budget = math.inf if is_unset(settings.get("budget")) else parsed.budget
    goal = Goal.read(objective, min_cosine, max_p99, loop, denormals_as_zero, budget)
    request = TuningRequest(providers, out, goal, not is_unset(objective), parsed)

    # A program and a pipeline are recorded, and tuned on a replay.
    recording = open_recording(model)
    _check_command(command, model, pipeline, has_recording=recording is not None, rerun=rerun)
    if command is not None:
        return tune_command(command, recording, request, rerun=rerun)
    if name_and_file := given_pipeline(model, pipeline, steps):
        return tune_pipeline(*name_and_file, steps, request)
    if recording:
        check_request(request)
        return tune_recording(recording, request)

    # A model is tuned by running its recipes.
    experiment = plan_experiment(model, request)
    output = claim_folder(out, experiment)
    with experiment:
        recipes = Recipes(experiment, goal)
        with recipes.stack:
            findings = [*experiment.findings, *busy_findings()]
            search = search_model(recipes, allow_unavailable=allow_unavailable)
            outcome = conclude(search)
            frames = measure_frames(recipes, search, outcome.shipped)
            script = write_folder(output, recipes, search.defaults, outcome.shipped)
        return summarize(
            recipes,
            search,
            outcome,
            frames=frames,
            script=script,
            earlier_findings=findings,
            seconds=time.monotonic() - began,
        )


def _check_command(
    command: Words | None,
    model: PathLike,
    pipeline: PathLike | None,
    *,
    has_recording: bool,
    rerun: bool,
) -> None:
    """Refuse a command that is missing, or that does not go with the other arguments."""
    if command is None:
        if rerun:
            cause = "`--rerun` needs the program's command, which a recording does not hold."
            raise WorkbenchError(cause, "Give it: `workbench tune --rerun -- python app.py`.")
        return
    if has_recording and not rerun:
        cause = "A recording is tuned without its program, so the command would not be used."
        raise WorkbenchError(cause, "Leave out the command, or add `--rerun` to run it too.")
    names_a_model = not has_recording and os.fspath(model) != DEFAULT_MODEL
    if names_a_model or not is_unset(pipeline):
        cause = f"A program names its own models, and {pipeline or model} is not a recording."
        raise WorkbenchError(cause, "Give only the command: `workbench tune -- python app.py`.")
