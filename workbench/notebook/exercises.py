"""Self-checks for the course's exercises. No answer depends on the machine."""

import math
import re
from typing import Any

from workbench.errors import WorkbenchError, choices
from workbench.progress import is_batch_notebook

# exercise -> its answer, and a hint
ANSWERS: dict[str, tuple[Any, str]] = {
    "00.1": (56_933, "`wb.inspect` counts them by type."),
    "00.2": ("ir-too-new", "`wb.explain` takes the text, and each of its findings has an `id`."),
    "01.1": ("undecided", "Compare both ends of the interval with the margin of 3%."),
    "01.2": (2, "A `wb.Candidate` is timed like any provider; the result has `.timed`."),
    "02.1": (23, "Count whole starts, until the time saved exceeds the time spent."),
    "02.2": ("hit", "Call `wb.compile` twice, and read `.cache` the second time."),
    "03.1": (491_520, "At each step two tensors go to the device and one comes back."),
    "03.2": (49_152, "Is anything copied between the first step and the last?"),
    "04.1": (150, "Subtract the time of the nodes inside it."),
    "04.2": ("Cast", "Each of a trace's `.nodes` has a `provider` and an `operator`."),
    "04.3": (20, "Each fp32 weight has 4 bytes, and each token reads them all."),
    "05.1": (255, "The largest value in fp16 is 65,504."),
    "05.2": (2, "Each step of the result has `file_bytes`."),
    "06.1": (4.5, "A frame at 120 a second lasts 1000 / 120 ms."),
    "06.2": ("defaults", "Is the whole interval above the margin of 3%?"),
    "07.1": (
        [8.6, 8.9],
        "A cubin runs on its own capability, and later ones of that major number.",
    ),
    "07.2": (89, "`wb.footprint(gpus=[...])` has a `.build_command`."),
    "08.1": ("noise", "Do the two ranges overlap?"),
    "08.2": (False, "The gate checks more than speed."),
    "09.1": (1.25, "Only the time inside ONNX Runtime shrinks."),
    "09.2": (1, "Together, the workers should have no more threads than there are cores."),
}
# How far off an answer may be, where the exact one has no end. Every other must be exact.
_ROUNDING = {"06.1": 0.051}  # 4.533…, which may be given to one decimal or more
_UNITS = {"kb": 1000, "kib": 1024}
_NUMBER = re.compile(r"(?:sm_?|~|≈|about )?\s*(\d[\d.,_'\s]*(?:e\d+)?)\s*([^\W\d_]*|×)")
_GROUPED = re.compile(r"\d{1,3}(?:[.,]\d{3})+")
_PLAIN_NUMBER = re.compile(r"\d+(\.\d*)?(e\d+)?")
_FALSE = ("false", "no", "fail", "fails", "it fails", "0")


def check(exercise: str, answer: Any, *rest: Any) -> None:
    """Say whether that is the answer to an exercise of the course, such as "03.1".

    A number may be written as 491520, "491,520" or "491 520 bytes", and a list as "8.6, 8.9".
    """
    if exercise not in ANSWERS:
        raise WorkbenchError(f"There is no exercise '{exercise}'.", choices(exercise, ANSWERS))
    if answer is None:
        if not is_batch_notebook():
            print("Put your answer in place of None, and run this cell again.")
        return
    if rest:  # Python reads an unquoted 491,520 as two values.
        answer = (answer, *rest)
    right, hint = ANSWERS[exercise]
    if _matches(right, answer, _ROUNDING.get(exercise, 0)):
        print("Right.")
    else:
        print(f"Not yet. {hint}")


def _matches(right: Any, answer: Any, slack: float) -> bool:
    parts = _as_texts(answer)
    if isinstance(right, list):
        numbers = re.findall(r"\d+(?:\.\d+)?", " ".join(parts))
        return sorted(map(float, numbers)) == right
    text = ",".join(parts).strip(" \t\n`\"'.").lower()
    if right is False:
        return text in _FALSE
    if isinstance(right, str):
        return text == right.lower()
    return any(math.isclose(reading, right, abs_tol=slack) for reading in _readings(text))


def _as_texts(answer: Any) -> list[str]:
    is_array = getattr(answer, "ndim", 0)
    if isinstance(answer, list | tuple | set | frozenset) or is_array:
        return [str(item) for item in answer]
    return [str(answer)]


def _readings(text: str) -> list[float]:
    """Return all that a number can mean: a comma or a point groups thousands or starts decimals."""
    number = _NUMBER.fullmatch(text)
    if not number:
        return []
    digits = re.sub(r"[_'\s]", "", number[1])
    unit = _UNITS.get(number[2], 1)
    spellings = [digits.replace(",", ".")]
    if "." in digits:
        spellings.append(digits.replace(",", ""))
    if _GROUPED.fullmatch(digits):
        spellings.append(re.sub("[.,]", "", digits))
    return [float(spelling) * unit for spelling in spellings if _PLAIN_NUMBER.fullmatch(spelling)]
