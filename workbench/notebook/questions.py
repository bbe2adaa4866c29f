"""What each panel asks for: the options of its function."""

import workbench
from workbench.measure.settings import SETTINGS
from workbench.options import Option, options_of
from workbench.results.wording import for_place

# Each function that has a panel, with the options that are shown at once. All others are folded.
QUESTIONS = {
    "select": ("model", "providers", "dims", "inputs", "budget"),
    "compile": ("model", "provider", "dims", "budget", "out"),
    "copies": ("model", "provider", "dims", "feed", "steps", "budget"),
    "profile": ("model", "provider", "dims", "inputs", "runs", "out"),
    "prepare": (
        "model",
        "dims",
        "inputs",
        "repair",
        "fold",
        "fuse",
        "fix_shapes",
        "fp16",
        "int8",
        "out",
    ),
    "tune": ("model", "providers", "dims", "inputs", "objective", "max_changed", "budget", "out"),
    "footprint": ("path", "model", "providers", "gpus", "system"),
    "diverge": ("model", "other", "provider", "dims", "inputs"),
    "inspect": ("model",),
    "compare": ("before", "after", "max_regression", "same_outputs"),
}


def panel_options(question: str) -> dict[str, Option]:
    """Return the options of that panel, worded for it, with those that are shown at once first."""
    declared = options_of(getattr(workbench, question))
    options = {}
    for name in dict.fromkeys([*QUESTIONS[question], *declared]):
        option = declared[name]
        if name in SETTINGS and not option.is_switch:
            option = option._replace(default=None)  # A shared option starts empty.
        options[name] = option._replace(about=for_place(option.about, "panel"))
    return options
