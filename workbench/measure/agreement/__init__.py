"""Whether a candidate computes what the reference does. The method is in benchmarks/README.md."""

from workbench.measure.agreement.allowance import TOLERANCES, Allowance
from workbench.measure.agreement.distance import has_nan, relative_error
from workbench.measure.agreement.labels import sets_needed
from workbench.measure.agreement.randomness import find_random, random_outputs
from workbench.measure.agreement.roles import Roles, read_roles
from workbench.measure.agreement.slices import slice_error
from workbench.measure.agreement.verdict import judge

__all__ = [
    "TOLERANCES",
    "Allowance",
    "Roles",
    "find_random",
    "has_nan",
    "judge",
    "random_outputs",
    "read_roles",
    "relative_error",
    "sets_needed",
    "slice_error",
]
