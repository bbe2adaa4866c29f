import dataclasses

import pytest
from support import QUICK

import workbench as wb
from workbench.measure.experiment import Experiment

MEASURING = [
    "select",
    "compile",
    "copies",
    "profile",
    "prepare",
    "tune",
    "report",
    "footprint",
    "workload",
]


def test_every_spelling_gives_the_same_settings_and_parsing_twice_changes_nothing():
    text = wb.Settings.parse(
        {
            "dims": "a=1,b=2",
            "budget": "2",
            "session_options": ["enable_mem_pattern=off"],
            "inputs": "None",
        }
    )
    typed = wb.Settings.parse(
        {"dims": {"a": 1, "b": 2}, "budget": 2, "session_options": {"enable_mem_pattern": False}}
    )
    assert {**text} == {**typed} == {**wb.Settings.parse({**typed})}
    with pytest.raises(dataclasses.FrozenInstanceError):
        text.budget = 3


@pytest.mark.parametrize("name", MEASURING)
def test_an_unknown_argument_is_an_error(name):
    with pytest.raises(TypeError, match="Did you mean 'dims'"):
        getattr(wb, name)(dim="batch=1")


def test_sessions_and_candidates_read_session_options_as_commands_do():
    import onnxruntime as ort

    level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    for given in (
        "intra_op_num_threads=1,graph_optimization_level=ort_enable_basic",
        {"intra_op_num_threads": "1", "graph_optimization_level": level},
    ):
        options = wb.session(session_options=given).get_session_options()
        assert (options.intra_op_num_threads, options.graph_optimization_level) == (1, level)
    [row] = wb.select(providers=wb.Candidate("cpu", session_options=given), **QUICK).candidates
    assert row.session_options == {
        "intra_op_num_threads": 1,
        "graph_optimization_level": level.name,
    }
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'intra_op_num_threads'"):
        wb.session(session_options={"intra_op_threads": 1})


def test_reading_an_experiment_never_changes_its_workload():
    with Experiment("sample:refiner", "cpu", wb.Settings()) as experiment:
        settled = experiment.workload
        for name in dir(experiment):
            getattr(experiment, name)
        assert experiment.workload is settled
