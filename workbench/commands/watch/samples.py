"""Turn the recorder's saved inputs into a folder that `--inputs` takes."""

import json
import math
import shutil
import zipfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.commands.watch.result import CallShape
from workbench.models.input_folders import SHARES
from workbench.recorder.tracks import MOST_SAMPLE_BYTES, MOST_SETS


class SavedInputs(NamedTuple):
    """One call's inputs, as the recorder saved them."""

    file: Path
    layouts: dict[str, tuple[str, list[int], list[int]]]  # type, shape, and its axes as stored
    shape: int  # its place among the session's


def write_inputs(folder: Path, saved: Sequence[SavedInputs], shapes: Sequence[CallShape]) -> bool:
    """Write a sample of the saved sets, with the share of the calls that each stands for.

    Returns whether anything was written.
    """
    if not saved:
        return False
    chosen = _choose_sets(saved)
    share_of_a_set = _share_of_a_set(chosen, shapes)
    files = {f"{number}.npz": inputs for number, inputs in enumerate(chosen)}
    shares = {name: share_of_a_set[inputs.shape] for name, inputs in files.items()}
    try:
        folder.mkdir(parents=True)
        (folder / SHARES).write_text(json.dumps(shares, indent=1))
        for name, inputs in files.items():
            _move_to_npz(inputs, folder / name)
    except OSError:  # On a full disk, the rest of the recording matters more.
        shutil.rmtree(folder, ignore_errors=True)
    return folder.exists()


def _choose_sets(saved: Sequence[SavedInputs]) -> list[SavedInputs]:
    """Hold the sets of all processes together to the recorder's limits for one.

    Every shape gets its first set before any gets its second. The sets keep their order.
    """
    turns: Counter[int] = Counter()
    ranking = []
    for place, inputs in enumerate(saved):
        turns[inputs.shape] += 1
        ranking.append((turns[inputs.shape], inputs.shape, place))
    first, *others = [place for _, _, place in sorted(ranking)[:MOST_SETS]]

    kept = [first]  # whatever its size
    further_bytes = 0
    for place in others:
        further_bytes += saved[place].file.stat().st_size
        if further_bytes > MOST_SAMPLE_BYTES:
            break
        kept.append(place)
    return [saved[place] for place in sorted(kept)]


def _share_of_a_set(chosen: Sequence[SavedInputs], shapes: Sequence[CallShape]) -> dict[int, float]:
    """Return, by shape, the share of the calls that each of its sets stands for."""
    set_counts = Counter(inputs.shape for inputs in chosen)
    shares: dict[int, float] = defaultdict(float)
    for place, shape in enumerate(shapes):
        if place in set_counts:
            shares[place] += shape.share
        else:  # Its calls go to the shape with a set that is nearest in size.
            nearest = min(set_counts, key=lambda other: _distance_in_size(shape, shapes[other]))
            shares[nearest] += shape.share
    return {place: shares[place] / count for place, count in set_counts.items()}


def _distance_in_size(first: CallShape, second: CallShape) -> float:
    return abs(math.log((first.input_bytes + 1) / (second.input_bytes + 1)))


def _move_to_npz(saved: SavedInputs, file: Path) -> None:
    # Not np.savez, which cannot take an input that is called `file`.
    with saved.file.open("rb") as source, zipfile.ZipFile(file, "w") as archive:
        for name, (dtype, shape, axes) in saved.layouts.items():
            stored_shape = [shape[axis] for axis in axes]
            stored = np.fromfile(source, dtype, math.prod(shape)).reshape(stored_shape)
            array = stored.transpose(np.argsort(axes).tolist())
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(array, order="C"))
    saved.file.unlink()
