"""Every name of ONNX Runtime that our code uses, against the real wheels of each system.

Nothing is run: names are read from a wheel's Python sources and from the text in its binary.
"""

import ast
import functools
import inspect
import re
import zipfile

import pytest
from onnxruntime.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state
from packaging.version import Version
from support import ROOT

from workbench.worker.protocol import ENUM_OPTIONS, UnavailableError
from workbench.worker.sessions import allocator_of

PACKAGE = ROOT / "workbench"
CHILD_FILES = [*(PACKAGE / "worker").rglob("*.py"), *(PACKAGE / "recorder").rglob("*.py")]
TREES = [ast.parse(file.read_bytes()) for file in CHILD_FILES]
NODES = [node for tree in TREES for node in ast.walk(tree)]
CALLS = [node for node in NODES if isinstance(node, ast.Call)]
TEMPLATES = "\n".join(file.read_text("utf-8") for file in PACKAGE.glob("commands/**/*.py.j2"))

LINUX = {"1.16.3": "manylinux2014_x86_64"}
MACOS = {"1.16.3": "macosx_11_0_arm64"}
WHEELS = [
    (f"onnxruntime=={version}" if version else "onnxruntime", platform)
    for version in ("1.16.3", "1.20.1", "1.24.4", "")
    for platform in (
        LINUX.get(version, "manylinux_2_28_x86_64"),
        "win_amd64",
        MACOS.get(version, "macosx_14_0_arm64"),
    )
] + [("onnxruntime-directml==1.24.4", "win_amd64")]

# The guard in our source, as a pattern -> the first version that has these names.
NEWER = {
    r"hasattr\(onnxruntime, 'preload_dlls'\)": ("1.21", "ort.preload_dlls"),
    # Older versions ignore the keyword, so the session's providers are checked too.
    r"not in session\.get_providers\(\)": ("1.23", "InferenceSession(enable_fallback=)"),
    r"hasattr\(ort, 'ModelCompiler'\)": (
        "1.23",
        """ort.ModelCompiler ModelCompiler(embed_compiled_data_into_model=) add_provider
        ModelCompiler(graph_optimization_level=) compile_to_file""",
    ),
    r"hasattr\(ort, 'register_execution_provider_library'\)": (
        "1.23",
        "ort.register_execution_provider_library add_provider_for_devices",
    ),
    # All of these are used only once a device has been listed.
    r"hasattr\(ort, 'get_ep_devices'\)": (
        "1.23",
        """ort.get_ep_devices ep_metadata ep_name ep_options vendor vendor_id memory_info
        ort.OrtDeviceMemoryType HOST_ACCESSIBLE create_sync_stream get_handle ort.copy_tensors
        ort.OrtExecutionProviderDevicePolicy set_provider_selection_policy
        set_provider_selection_policy_delegate""",
    ),
    r"hasattr\(session, 'get_input_memory_infos'\)": (
        "1.23",
        "get_input_memory_infos get_output_memory_infos",
    ),
    r"hasattr\(session, 'get_provider_graph_assignment_info'\)": (
        "1.24",
        "get_provider_graph_assignment_info get_nodes",
    ),
    r"get_registered_ep_kernel_defs.*\s+except": ("1.25", "get_registered_ep_kernel_defs"),
    r"'memory_info' not in inspect": ("1.28", "ortvalue_from_shape_and_type(memory_info=)"),
    r"hasattr\(session, 'create_ortvalue_from_shape_and_type'\)": (
        "1.30",
        "create_ortvalue_from_shape_and_type",
    ),
}
SINCE = {name: Version(since) for since, names in NEWER.values() for name in names.split()}


@functools.cache
def installed_members():
    """The attributes of ONNX Runtime's classes. An object's type cannot be read from our source."""
    members = set()
    for module in (onnxruntime_inference_collection, onnxruntime_pybind11_state):
        for _, cls in inspect.getmembers(module, inspect.isclass):
            if cls.__module__.startswith("onnxruntime"):
                members.update(vars(cls))
    ours = {"allocate"}  # We have a method of that name too.
    return members - ours - {*dir(ROOT), *dir(dict), *dir(str)}


@functools.cache
def used():
    """Names of the module as `ort.NAME`, members as `NAME`, and keywords as `FUNCTION(NAME=)`."""
    pairs = [(ast.unparse(n.value), n.attr) for n in NODES if isinstance(n, ast.Attribute)]
    pairs += re.findall(r"(\w*)\.(?=(\w+))", TEMPLATES)
    names = {f"ort.{name}" for name in ENUM_OPTIONS.values()}
    for owner, name in pairs:
        if re.search(r"(^|\.)(ort|onnxruntime)$", owner):
            names.add(f"ort.{name}")
        elif re.match(r"ort\.[A-Z]\w+$|_pybind_state$", owner) or name in installed_members():
            names.add(name)
    for call in CALLS:
        if isinstance(call.func, ast.Attribute) and ast.unparse(call.func).startswith("ort."):
            keywords = [keyword.arg for keyword in call.keywords if keyword.arg]
            names |= {f"{call.func.attr}({keyword}=)" for keyword in keywords}
    return {name for name in names if "__" not in name}


def module_names(tree):
    """What `onnxruntime/__init__.py` defines, spelled as in `used`."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.alias | ast.FunctionDef):
            names.add(f"ort.{getattr(node, 'asname', None) or node.name}")
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(f"ort.{node.id}")
    return names


def method_names(owner, method):
    """A method and its keywords, spelled as in `used`."""
    called = owner.name if method.name == "__init__" else method.name
    keywords = [argument.arg for argument in method.args.args + method.args.kwonlyargs]
    if method.args.kwarg:  # It looks them up by name.
        keywords += [node.value for node in ast.walk(method) if isinstance(node, ast.Constant)]
    return {method.name, *(f"{called}({keyword}=)" for keyword in keywords)}


def class_names(tree):
    """The members of ONNX Runtime's Python classes, spelled as in `used`."""
    names = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for owner in classes:
        for member in owner.body:
            if isinstance(member, ast.FunctionDef):
                names |= method_names(owner, member)
    return names


def offered(file):
    """Which of the names that we use this wheel has."""
    with zipfile.ZipFile(file) as archive:
        [binary] = (n for n in archive.namelist() if re.search(r"pybind11_state.*\.(so|pyd)$", n))
        text = archive.read(binary)
        start = ast.parse(archive.read("onnxruntime/__init__.py"))
        classes = ast.parse(archive.read("onnxruntime/capi/onnxruntime_inference_collection.py"))
    in_python = used() & (module_names(start) | class_names(classes))
    members = [name for name in used() - in_python if name.isidentifier()]
    in_binary = {name for name in members if name.encode() + b"\0" in text}
    return in_python | in_binary


def test_the_calls_are_found_in_the_worker_the_recorder_and_the_recipes():
    assert used() >= {"bind_output", "ort.IOBinding", "ort.GraphOptimizationLevel", *SINCE}


@pytest.mark.parametrize("guard", NEWER)
def test_each_guard_is_in_the_source(guard):
    assert re.search(guard, "\n".join(map(ast.unparse, TREES)))


def test_a_session_that_cannot_allocate_names_the_version_needed():
    with pytest.raises(UnavailableError, match=r"1\.30 can"):
        allocator_of(object())


@pytest.mark.network
@pytest.mark.parametrize(("requirement", "platform"), WHEELS)
def test_a_wheel_has_all_that_we_use_of_its_version(wheel, requirement, platform):
    file = wheel(requirement, platform, "3.11")
    version = Version(file.name.split("-")[1])
    assert used() - offered(file) == {name for name, since in SINCE.items() if version < since}
