"""What `prepare` is asked to do, read and checked before any work."""

from dataclasses import dataclass
from typing import Annotated, Any

from workbench.arguments import Pairs, as_count, as_list, as_paths, is_unset
from workbench.errors import WorkbenchError, choices
from workbench.models.supplied import Inputs
from workbench.options import Flag

INT8_KINDS = ("dynamic", "static")
_BLOCK_BITS = ("8", "4")


@dataclass(frozen=True)
class Plan:
    """The steps that `prepare` takes as keywords. Its docstring explains each."""

    repair: bool = False
    ir: Annotated[int | None, Flag("N", label="IR version")] = None
    opset: Annotated[int | None, Flag("N")] = None
    fix_shapes: bool = False
    fold: Annotated[bool, Flag(label="Fold constants")] = False
    fuse: Annotated[bool, Flag(label="Fuse transformer blocks")] = False
    unsigned: Annotated[bool, Flag(label="Unsigned activations")] = False
    unpad: Annotated[bool, Flag(label="Run rows without padding")] = False
    fp16: Annotated[bool, Flag(label="fp16")] = False
    keep_io_types: Annotated[bool, Flag(label="Keep input and output types")] = True
    keep_fp32: Annotated[
        tuple[str, ...], Flag("NODE|OPERATOR", label="Keep in fp32", repeatable=True)
    ] = ()
    int8: Annotated[tuple[str, ...], Flag("dynamic|static", label="int8", repeatable=True)] = ()
    blocks: Annotated[int | None, Flag("8|4", label="Bits of weights in blocks")] = None
    calibration: Annotated[Inputs, Flag("PATH")] = None
    per_channel: bool = False
    reduce_range: bool = False
    retry: bool = True
    dynamic_axes: Annotated[Pairs, Flag("INPUT.AXIS=NAME", name="--dynamic", repeatable=True)] = (
        None
    )

    @classmethod
    def take_from(cls, arguments: dict[str, Any]) -> "Plan":
        """Read a plan from `arguments`, and remove its keys there."""
        given = {}
        for key in cls.__dataclass_fields__:
            if key not in arguments:
                continue
            value = arguments.pop(key)
            if not is_unset(value):
                given[key] = value
        for key in ("ir", "opset"):
            if key in given:
                given[key] = as_count(given[key], f"The {key} version", 3, 999)
        if "blocks" in given:
            given["blocks"] = _block_bits(str(given["blocks"]))
        given["int8"] = _int8_kinds(given.get("int8"))
        given["keep_fp32"] = tuple(as_paths(given.get("keep_fp32")))
        plan = cls(**given)
        plan._check_options_apply()
        return plan

    def _check_options_apply(self) -> None:
        """Raise if an option belongs to a step that was not asked for."""
        if self.calibration is not None and "static" not in self.int8:
            raise WorkbenchError(
                "Calibration inputs are used only by static quantization.", "Add `--int8 static`."
            )
        if (self.per_channel or self.reduce_range) and not self.int8:
            raise WorkbenchError(
                "Per-channel scales and a reduced range apply only to int8 quantization.",
                "Add `--int8 dynamic`.",
            )
        if (self.keep_fp32 or not self.keep_io_types) and not self.fp16:
            raise WorkbenchError(
                "The options for what stays in fp32 apply only to fp16 conversion.",
                "Add `--fp16`.",
            )

    @property
    def lossy_steps(self) -> int:
        """How many of its steps lose precision. Each gives a model of its own."""
        return self.fp16 + len(self.int8) + bool(self.blocks)

    @property
    def is_empty(self) -> bool:
        """Whether it names no step."""
        steps = (self.repair, self.ir, self.opset, self.fix_shapes, self.fold, self.fuse)
        return not any((*steps, self.unsigned, self.unpad, self.lossy_steps))


def _block_bits(given: str) -> int:
    if given not in _BLOCK_BITS:
        raise WorkbenchError(f"Blocks cannot have {given} bits.", "Give `--blocks 8`, or 4.")
    return int(given)


def _int8_kinds(given: Any) -> tuple[str, ...]:
    """Return each kind that was asked for, once. True stands for the dynamic kind."""
    if given is False:
        return ()
    kinds = ["dynamic" if kind is True else kind for kind in as_list(given)]
    for kind in kinds:
        if kind not in INT8_KINDS:
            raise WorkbenchError(f"int8 cannot be '{kind}'.", choices(str(kind), INT8_KINDS))
    return tuple(dict.fromkeys(kinds))
