"""Profile every session of a pipeline, and join their traces so that one pass is one run."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..profiles import end_profile
from ..protocol import Feeds, File, Outputs
from .bench import OfPipeline, OpenPipeline


class _Counted:
    """Stands in for a model's session, and notes the pass that each call belongs to."""

    def __init__(self, session: Any, owner: ProfiledPipeline) -> None:
        self.session, self._owner, self.passes = session, owner, list[int]()

    def run(self, *arguments: Any) -> Any:
        self.passes.append(self._owner.passes)
        return self.session.run(*arguments)


class ProfiledPipeline(OfPipeline):
    def __init__(self, pipeline: OpenPipeline, folder: File) -> None:
        self._folder, self._sessions, self.passes = Path(folder), dict[str, _Counted](), 0
        for name, model in pipeline.models.items():
            options = {"enable_profiling": True, "profile_file_prefix": str(self._folder / name)}
            counted = _Counted(pipeline.provider.session(model.path, options), self)
            model.session = self._sessions[name] = counted
        super().__init__(pipeline, "run", {}, [])

    def _pass(self, feeds: Feeds) -> Outputs:
        self.passes += 1
        return super()._pass(feeds)

    def end_profiling(self) -> str:
        starts = {
            k: each.session.get_profiling_start_time_ns() for k, each in self._sessions.items()
        }
        events, passes = [], dict[int, list[dict[str, Any]]]()
        for name, counted in self._sessions.items():
            own = end_profile(counted.session)
            for event in own:
                event["ts"] += (starts[name] - min(starts.values())) // 1000
                if event["cat"] == "Node" and len(starts) > 1:
                    event["name"] = f"{name}/{event['name']}"
            runs = [each for each in own if each["name"] == "model_run"]
            for number, run in zip(counted.passes, runs):
                passes.setdefault(number, []).append(run)
            events += [each for each in own if each["name"] != "model_run"]
        for runs in passes.values():
            start, end = min(r["ts"] for r in runs), max(r["ts"] + r["dur"] for r in runs)
            events.append({**runs[0], "ts": start, "dur": end - start})
        events.sort(key=lambda event: event["ts"] + event["dur"])
        (file := self._folder / "pipeline.json").write_text(json.dumps(events))
        return str(file)
