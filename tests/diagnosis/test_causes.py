"""The engine calls diagnosis only after a failure."""

import subprocess
import sys

import pytest
from support import RELU, write_model

PROGRAM = """import sys, workbench as wb
try:
    wb.select(sys.argv[1], "cpu", budget=0.1)
except wb.WorkbenchError:
    pass
print("workbench.diagnosis" in sys.modules)
"""


@pytest.mark.parametrize(("opset", "is_imported"), [(17, False), (99, True)])
def test_only_a_run_that_fails_imports_diagnosis(tmp_path, opset, is_imported):
    model = write_model(tmp_path / "m.onnx", RELU, opset=opset)
    command = [sys.executable, "-c", PROGRAM, model]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split()[-1] == str(is_imported)
