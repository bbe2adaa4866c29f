"""What surrounds `sample:detector` in a real program: resizing before it, and NMS after it."""

from typing import Any

import numpy as np

FRAME = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
SIDE, CANDIDATES, MOST_OVERLAP = 320, 300, 0.45


def before() -> dict[str, Any]:
    """A camera's frame, shrunk into a grey square."""
    small = FRAME[::4, ::4].transpose(2, 0, 1).astype(np.float32) / 255
    image = np.full((1, 3, SIDE, SIDE), 0.5, np.float32)
    image[0, :, : small.shape[1], : small.shape[2]] = small
    return {"image": image}


def after(outputs: list[Any]) -> Any:
    """Non-maximum suppression: keep the best box, drop those that overlap it, and repeat."""
    cells = outputs[0][0].T
    best = cells[np.argsort(-cells[:, 4:].max(1))[:CANDIDATES]]
    boxes, kept = np.hstack([best[:, :2] - best[:, 2:4] / 2, best[:, :2] + best[:, 2:4] / 2]), []
    while len(boxes):
        kept.append(box := boxes[0])
        sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
        shared, areas = sides.clip(0).prod(1), (boxes[:, 2:] - boxes[:, :2]).prod(1)
        boxes = boxes[1:][(shared < MOST_OVERLAP * (areas + areas[0] - shared))[1:]]
    return np.array(kept)
