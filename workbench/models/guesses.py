"""What to assume of inputs that nobody gave: the likeliest guess first, then others to try."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Guess:
    """The sizes to assume for dynamic dimensions, and the kinds of values to generate."""

    batch: int = 1
    image: int = 224
    sequence: int = 16
    past: int = 0
    floats: Literal["normal", "unit"] = "normal"
    integers: Literal["by use", "zeros", "ones", "length"] = "by use"
    fills_optionals: bool = False
    rearranges: bool = True  # the user's only set, to get a second one


GUESSES = (
    Guess(),
    Guess(floats="unit"),
    Guess(sequence=1, past=4),
    Guess(integers="zeros"),
    Guess(integers="ones"),
    Guess(integers="length"),
    Guess(fills_optionals=True),
    # Multiples of 64 and of 14, then what well-known networks are built for.
    *(Guess(image=side) for side in (256, 640, 512, 384, 448, 299, 518, 1024, 32, 28)),
    *(Guess(sequence=length) for length in (1, 128, 77, 512, 3000, 16_000)),
    Guess(batch=2),
)
