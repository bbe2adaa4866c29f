"""What `prepare` is asked to do, read and checked before any work."""

from dataclasses import dataclass
from typing import Annotated, Any

from workbench.arguments import Pairs, as_count, as_list, as_paths, is_unset
from workbench.errors import WorkbenchError, choices
from workbench.models.supplied import Inputs
from workbench.options import Flag

_INT8_KINDS = ("dynamic", "static")


@dataclass(frozen=True)
class Plan:
    """The steps that `prepare` takes as keywords. Its docstring explains each."""

    repair: bool = False
    ir: Annotated[int | None, Flag("N", label="IR version")] = None
    opset: Annotated[int | None, Flag("N")] = None
    fix_shapes: bool = False
    fold: Annotated[bool, Flag(label="Fold constants")] = False
    fuse: Annotated[bool, Flag(label="Fuse transformer blocks")] = False
    fp16: Annotated[bool, Flag(label="fp16")] = False
    keep_io_types: Annotated[bool, Flag(label="Keep input and output types")] = True
    keep_fp32: Annotated[
        tuple[str, ...], Flag("NODE|OPERATOR", label="Keep in fp32", repeatable=True)
    ] = ()
    int8: Annotated[tuple[str, ...], Flag("dynamic|static", label="int8", repeatable=True)] = ()
    calibration: Annotated[Inputs, Flag("PATH")] = None
    per_channel: bool = False
    reduce_range: bool = False
    retry: bool = True
    dynamic_axes: Annotated[Pairs, Flag("INPUT.AXIS=NAME", name="--dynamic", repeatable=True)] = (
        None
    )

    @classmethod
    def take_from(cls, arguments: dict[str, Any]) -> "Plan":
        """Removes its own keys from `arguments`."""
        given = {key: arguments.pop(key) for key in cls.__dataclass_fields__.keys() & arguments}
        given = {key: value for key, value in given.items() if not is_unset(value)}
        for key in given.keys() & {"ir", "opset"}:
            given[key] = as_count(given[key], f"The {key} version", 3, 999)
        kinds = [] if given.get("int8") is False else as_list(given.get("int8"))
        given["int8"] = tuple(dict.fromkeys("dynamic" if kind is True else kind for kind in kinds))
        for kind in (kind for kind in given["int8"] if kind not in _INT8_KINDS):
            raise WorkbenchError(f"int8 cannot be '{kind}'.", choices(str(kind), _INT8_KINDS))
        given["keep_fp32"] = tuple(as_paths(given.get("keep_fp32")))
        plan = cls(**given)
        if plan.calibration is not None and "static" not in plan.int8:
            raise WorkbenchError(
                "Calibration inputs are used only by static quantization.", "Add `--int8 static`."
            )
        if (plan.per_channel or plan.reduce_range) and not plan.int8:
            raise WorkbenchError(
                "Per-channel scales and a reduced range apply only to int8 quantization.",
                "Add `--int8 dynamic`.",
            )
        if (plan.keep_fp32 or not plan.keep_io_types) and not plan.fp16:
            raise WorkbenchError(
                "The options for what stays in fp32 apply only to fp16 conversion.",
                "Add `--fp16`.",
            )
        return plan

    @property
    def is_empty(self) -> bool:
        steps = (self.repair, self.ir, self.opset, self.fix_shapes, self.fold, self.fuse, self.fp16)
        return not any((*steps, self.int8))
