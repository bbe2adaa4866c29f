"""A remedy in a report names whole commands, and no flag that the report would refuse."""

import sys

import pytest

from workbench.batch.report.remedies import Invocation, RemedyWriter

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="quotes as a POSIX shell does")
GIVEN = Invocation("my model.onnx", {"dims": {"batch": 2, "sequence": (8, 64)}, "out": "r"})
NO_COMMAND = "The section that found it has the details."
DIMS = "--dim batch=2 --dim sequence=8..64"


@pytest.mark.parametrize(
    ("remedy", "whole"),
    [
        (
            "Try `workbench prepare --fuse`.",
            f"Try `workbench prepare 'my model.onnx' {DIMS} --fuse`.",
        ),
        ("`workbench select MODEL` says.", f"`workbench select 'my model.onnx' {DIMS}` says."),
        (
            "Tune with `--objective cpu`.",
            f"Tune with `workbench tune 'my model.onnx' {DIMS} --objective cpu`.",
        ),
        (
            "Raise `--budget`.",
            f"Raise `--budget`. Run `workbench report 'my model.onnx' --out r {DIMS} --budget 60`.",
        ),
        ("Give `--inputs`.", "Give `--inputs`."),
        ("Run `workbench doctor`.", "Run `workbench doctor`."),
        ("Set `x = 1`. Give `--calibration` a folder.", "Set `x = 1`."),
        ("With `--retry`, it is found.", NO_COMMAND),
        ("Run `workbench prepare FP32_MODEL --int8 dynamic`.", NO_COMMAND),
    ],
)
def test_a_remedy_becomes_whole(remedy, whole):
    assert RemedyWriter(GIVEN, GIVEN, budget=30, command="tune").whole(remedy) == whole
