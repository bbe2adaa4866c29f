"""Profile every session of a pipeline, and join their traces so that one pass is one run."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..profiles import end_profile, profiling_options
from ..protocol import Feeds, File, Outputs
from .bench import OfPipeline, OpenPipeline

ProfileEvent = dict[str, Any]


class _Counted:
    """Stands in for a model's session, and notes the pass that each call belongs to."""

    def __init__(self, session: Any, owner: ProfiledPipeline) -> None:
        self.session = session
        self.passes: list[int] = []
        self._owner = owner

    def run(self, *arguments: Any) -> Any:
        """Run the session."""
        self.passes.append(self._owner.passes)
        return self.session.run(*arguments)


class ProfiledPipeline(OfPipeline):
    """Runs a pipeline with `session.run`, in sessions that write their traces to `folder`."""

    def __init__(self, pipeline: OpenPipeline, folder: File) -> None:
        self.passes = 0
        self._folder = Path(folder)
        self._sessions: dict[str, _Counted] = {}
        for name, model in pipeline.models.items():
            session = pipeline.provider.session(model.path, profiling_options(self._folder / name))
            self._sessions[name] = _Counted(session, self)
            model.session = self._sessions[name]
        super().__init__(pipeline, "run", options={}, models=[])

    def _pass(self, feeds: Feeds) -> Outputs:
        self.passes += 1
        return super()._pass(feeds)

    def end_profiling(self) -> str:
        """End profiling, and return the file of the joined trace."""
        starts_ns = {}
        for name, counted in self._sessions.items():
            starts_ns[name] = counted.session.get_profiling_start_time_ns()
        earliest_ns = min(starts_ns.values())

        events: list[ProfileEvent] = []
        runs_by_pass: dict[int, list[ProfileEvent]] = {}
        for name, counted in self._sessions.items():
            model_events = self._events_of(name, offset_us=(starts_ns[name] - earliest_ns) // 1000)
            runs = [event for event in model_events if event["name"] == "model_run"]
            for number, run in zip(counted.passes, runs):
                runs_by_pass.setdefault(number, []).append(run)
            events += [event for event in model_events if event["name"] != "model_run"]
        events += [_as_one_run(runs) for runs in runs_by_pass.values()]
        events.sort(key=_end)  # as ONNX Runtime writes them
        file = self._folder / "pipeline.json"
        file.write_text(json.dumps(events))
        return str(file)

    def _events_of(self, name: str, offset_us: int) -> list[ProfileEvent]:
        """Return one model's events, on the shared clock and with node names that differ."""
        events = end_profile(self._sessions[name].session)
        for event in events:
            event["ts"] += offset_us
            if event["cat"] == "Node" and len(self._sessions) > 1:
                event["name"] = f"{name}/{event['name']}"
        return events


def _as_one_run(runs: list[ProfileEvent]) -> ProfileEvent:
    start = min(run["ts"] for run in runs)
    end = max(_end(run) for run in runs)
    return {**runs[0], "ts": start, "dur": end - start}


def _end(event: ProfileEvent) -> int:
    end: int = event["ts"] + event["dur"]
    return end
