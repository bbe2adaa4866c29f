"""From recorded events to a script and an estimate, on made-up times."""

from types import SimpleNamespace

import numpy as np
import pytest

from workbench.commands.tune.program.arrival import WorkPart, read_arrival
from workbench.commands.tune.program.estimate import Estimator, Turn
from workbench.commands.tune.program.scenes import write_script
from workbench.commands.watch.sessions import EVENT
from workbench.recorder import journal

MS = 10**6


def event(kind, start_ms, ms, thread=0, process=0, session=0, instance=0):
    row = np.zeros(1, EVENT)
    row["kind"] = kind
    row["start_ns"] = start_ms * MS
    row["ns"] = ms * MS
    row["thread"] = thread
    row["process"] = process
    row["session"] = session
    row["instance"] = instance
    return row


def arrival_of(rows, wall_ms, recreated=0, waits=0, exit_status=0):
    events = np.concatenate(rows)
    events = events[np.argsort(events["start_ns"], kind="stable")]
    places = range(events["session"].max() + 1)
    made = int((events["kind"] == journal.CREATE).sum())
    recording = SimpleNamespace(
        wall_ms=wall_ms,
        cpu_ms=wall_ms,
        exit_status=exit_status,
        findings=(),
        threads=SimpleNamespace(waits=waits),
        sessions=[SimpleNamespace(recreated=recreated, instances=made) for _ in places],
    )
    return read_arrival(recording, events, places)


def turn(**ms):
    made = Turn(cpu_ms=1, elapsed_ms=1)
    made.ms.update({WorkPart(kind, 0): value for kind, value in ms.items()})
    return made


def test_calls_twice_as_fast_save_half_of_their_own_time():
    rows = [event(journal.RUN, 3000 + 50 * n, 40) for n in range(100)]
    estimator = Estimator(arrival_of(rows, 10_000), "run", 1)
    assert estimator.cost(turn(call=7), turn(call=14)).wall_ms == pytest.approx(8000)


@pytest.mark.parametrize("apart", ["thread", "process"])
def test_callers_that_work_side_by_side_save_the_time_of_one(apart):
    # Each is in a call for half of the time, and the two take turns.
    rows = [
        event(journal.RUN, 20 * n + 10 * k, 10, **{apart: k}) for n in range(100) for k in (0, 1)
    ]
    estimator = Estimator(arrival_of(rows, 2000), "run", 1)
    assert estimator.cost(turn(call=1), turn(call=2)).wall_ms == pytest.approx(1500, rel=0.02)


def per_request(count):
    rows = []
    for n in range(count):
        rows += [event(journal.CREATE, 100 * n, 70, instance=n)]
        rows += [event(journal.RUN, 100 * n + 70, 10, instance=n)]
        rows += [event(journal.CLOSE, 100 * n + 90, 0, instance=n)]
    return arrival_of(rows, 100 * count, recreated=count - 1)


def test_reuse_saves_every_creation_but_the_first_and_the_time_to_free_them():
    estimator = Estimator(per_request(10), "run", 1)
    plain = turn(start=1, create=1, call=1, close=5)
    reused = turn(start=1, create=0, call=1, close=0)
    assert estimator.cost(plain, plain).wall_ms == pytest.approx(1000)
    assert estimator.cost(reused, plain).wall_ms == pytest.approx(1000 - 9 * 70 - 9 * 5)


def test_a_long_recording_is_played_in_short_scenes_that_keep_its_order():
    arrival = per_request(1000)
    script = write_script(arrival.work, arrival.closes, arrival.remade, turn_ms=500)
    assert script.coverage < 0.02
    for [[actions]] in script.scenes:
        assert [action.kind for action in actions[:4]] == ["create", "call", "close", "create"]
        assert actions[3].pause_ms == 20


def test_a_rare_model_and_a_long_pause_are_both_fitted_in():
    rows = [event(journal.RUN, 60_000 * n, 1) for n in range(1000)]
    arrival = arrival_of([*rows, event(journal.RUN, 90_000, 1, session=1)], 6e7)
    script = write_script(arrival.work, arrival.closes, [], turn_ms=500)
    assert script.calls(1) and max(call.pause_ms for call in script.calls(0)) == 100


@pytest.mark.parametrize("by_the_clock", [True, False])
def test_only_a_program_that_sleeps_until_its_next_frame_keeps_time(by_the_clock):
    took = np.random.default_rng(0).uniform(5, 15, 50)
    starts = 30 * np.arange(50) if by_the_clock else np.cumsum(took + 20) - took
    rows = [event(journal.RUN, start, ms) for start, ms in zip(starts, took, strict=True)]
    assert arrival_of(rows, 1600, waits=49).keeps_time == by_the_clock
