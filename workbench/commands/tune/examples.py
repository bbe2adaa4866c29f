"""Inputs with their right outputs: some for the search, and others that it never sees."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.measure.experiment import Experiment
from workbench.measure.reference import Reference
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

_MOST_SETS, _LEAST_SETS, _SECONDS = 6, 2, 1.0


@dataclass(frozen=True)
class Examples:
    feeds: list[dict[str, Any]]
    files: list[Path]
    reference: Reference

    @property
    def keeps_shapes(self) -> bool:
        sets = [
            {**feeds, **outputs}
            for feeds, outputs in zip(self.feeds, self.reference.outputs, strict=True)
        ]
        values = [each for one in sets for each in one.values()]
        numeric = all(isinstance(v, np.ndarray) and v.dtype.kind != "O" and v.size for v in values)
        return numeric and len({tuple(np.shape(v) for v in one.values()) for one in sets}) == 1


class ExampleStore:
    """The search gets the even-numbered sets of inputs, and the last word the odd ones."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._made = experiment, dict[tuple[bool, int], Examples]()
        work = experiment.workload
        is_open = [p.name for p in work.graph.inputs if p.shape and not isinstance(p.shape[0], int)]
        self.batched = [name for name in is_open if isinstance(work.feeds.get(name), np.ndarray)]

    def get(self, unseen: bool, batch: int = 1) -> Examples:
        """Raises ProviderError if the model takes no such batch."""
        if (unseen, batch) not in self._made:
            self._made[unseen, batch] = self._make(unseen, batch)
        return self._made[unseen, batch]

    def _make(self, unseen: bool, batch: int) -> Examples:
        experiment, feeds, files, outputs = self._experiment, [], list[Path](), list[Outputs]()
        spent_ms = 0.0
        with experiment.runner(experiment.cpu) as runner:
            runner.activate()
            while len(files) < _LEAST_SETS or (
                len(files) < _MOST_SETS and spent_ms < 1000 * _SECONDS
            ):
                first = 2 * len(files) * batch + unseen
                parts = experiment.workload.numbered_feeds(range(first, first + 2 * batch, 2))
                joined = {
                    name: np.concatenate([part[name] for part in parts]) for name in self.batched
                }
                feeds.append({**parts[0], **joined})
                files.append(experiment.scratch / f"example-{batch}-{first}.npz")
                arrays.save(files[-1], feeds[-1])
                made, ms = runner.infer(files[-1])
                outputs.append(made)
                spent_ms += ms
        return Examples(feeds, files, Reference.of(files, outputs, experiment.reference.random))
