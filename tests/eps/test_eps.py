"""All that is particular to a provider is in its module, and its errors are data."""

import ast
import dataclasses
import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT

from workbench.eps import PROVIDERS, Provider

PACKAGE = ROOT / "workbench"


def provider_spellings():
    spellings = set()
    for provider in PROVIDERS:
        if not provider.is_cpu:
            spellings |= {provider.name, provider.ort_name, *provider.aliases}
            spellings |= {provider.binary, provider.plugin, provider.memory}
    return spellings - {None, "pybind11_state"}


SPELLINGS = provider_spellings()
NOT_THE_PROVIDER = {
    ("worker/nvidia.py", "cuda"),  # the saved key of the driver's version
    ("runtime/fetching.py", "cuda"),
    ("runtime/binaries/nvidia.py", "cuda"),  # the driver's library, libcuda
}
FOLDERS = {file.parent.relative_to(PACKAGE).as_posix() for file in PACKAGE.rglob("*.py")} - {"eps"}


@pytest.mark.parametrize("folder", sorted(FOLDERS))
def test_no_python_module_outside_eps_names_a_provider(folder):
    named = {
        (file.relative_to(PACKAGE).as_posix(), node.value)
        for file in (PACKAGE / folder).glob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and node.value in SPELLINGS
    } - NOT_THE_PROVIDER
    assert not named


def test_each_file_of_errors_has_the_name_of_a_provider():
    files = (PACKAGE / "diagnosis" / "known" / "providers").iterdir()
    assert {file.name for file in files} <= {f"{provider.name}.toml" for provider in PROVIDERS}


def test_a_providers_class_overrides_only_what_the_base_has():
    """A misspelt name would be ignored, and so would a field, which the constructor sets."""
    fields = {field.name for field in dataclasses.fields(Provider)}
    special_cases = vars(Provider).keys() - fields
    for provider in PROVIDERS:
        if type(provider) is not Provider:
            overridden = {name for name in vars(type(provider)) if not name.startswith("_")}
            assert overridden <= special_cases, provider.name


ACME = """from workbench.eps.provider import Provider, options_of

PROVIDER = Provider(
    "acme",
    "AcmeNpuExecutionProvider",
    "Acme",
    install="Ask Acme for the build.",
    options=options_of("turbo_mode", "switch"),
    build_flags="--use_acme",
    weight_types={"float16": ""},
)
"""
USE = """import json, workbench as wb
from workbench.commands.footprint.build_line import build_command
from workbench.eps import runs_on

[absent] = [each for each in wb.select(providers="acme", budget=0.1).candidates if each.reason]
placed = wb.explain("All nodes placed on [AcmeNpuExecutionProvider]. Number of nodes: 3").placements
answers = [absent.provider, absent.status, placed[0].provider]
print(json.dumps([answers, build_command(["acme"], [], False), runs_on("float16")]))
"""


@pytest.mark.slow
def test_one_new_module_adds_a_provider(tmp_path, empty_cache):
    shutil.copytree(PACKAGE, tmp_path / "workbench", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "data" / "samples", tmp_path / "data" / "samples")
    (tmp_path / "workbench" / "eps" / "acme.py").write_text(ACME)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", USE], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answers, build_line, half_precision = json.loads(done.stdout)
    assert answers == ["acme", "unavailable", "acme"]
    assert "--use_acme" in build_line and "acme" in half_precision
