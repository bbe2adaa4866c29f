"""Run tests in the Windows Python that tests/wine/set_up.py makes, and WINDOWS_PYTHON names."""

import os
import subprocess

import pytest
from support import ROOT

# These deal with paths, encodings, processes or locks. The whole quick tier takes too long.
SENSITIVE = ("tests/cli/test_cli.py", "tests/commands/explain/test_explain.py")


@pytest.mark.wine
def test_on_windows():
    files = ["tests/system/test_windows.py", *SENSITIVE]
    command = [os.environ["WINDOWS_PYTHON"], "-m", "pytest", "-m", "quick or windows", *files]
    # One process, since other tests have the other core, and each start is slow under Wine.
    command += ["-n0", "--tb", "short", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=1800)
    printed = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0 and "platform win32" in printed, printed
