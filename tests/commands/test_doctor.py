import dataclasses
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import finding, finding_ids

import workbench as wb
from workbench.commands.doctor.cpu_limits import THREADS_VARIABLE, CpuLimits, cpu_limits, cpu_quota
from workbench.eps.download import has_nvidia_driver, has_nvidia_gpu
from workbench.runtime.runtimes import find_runtime
from workbench.worker import installation

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lays out a Linux environment")


def site(python):
    return next(python.parent.parent.glob("lib/*/site-packages"))


def run_remedy(result, identifier):
    command = re.search(r"`(.+?)`", finding(result, identifier).remedy)[1]
    subprocess.run(command, shell=True, check=True, capture_output=True)


@pytest.fixture
def gpu_python(environment):
    """An environment that borrows the installed GPU wheel, and has nothing else of NVIDIA's."""
    runtime = find_runtime()
    if runtime.wheel != "onnxruntime-gpu" or has_nvidia_driver():
        pytest.skip("needs the GPU wheel on a machine without a GPU")
    python = environment()
    for pattern in ("onnxruntime_gpu-*", "numpy*"):
        for folder in runtime.folder.parent.glob(pattern):
            (site(python) / folder.name).symlink_to(folder)
    (site(python) / "onnxruntime").symlink_to(runtime.folder)
    return python


def states(result):
    return {library.name.partition(".")[0]: library for library in result.libraries["cuda"]}


def test_every_library_that_cuda_lacks_is_named_at_once(gpu_python):
    result = wb.doctor(python=gpu_python, providers="cuda")
    library = next(site(gpu_python).glob("onnxruntime/capi/*providers_cuda.so"))
    lacking = re.findall(r"(\S+) => not found", subprocess.getoutput(f"ldd '{library}'"))
    named = set()
    for problem in result.findings:
        named.update(problem.data.get("libraries", []))
    assert len(lacking) > 1
    assert named.issuperset(lacking)
    assert states(result)["libcudnn"].on_demand
    assert "no-driver" in finding_ids(result)


@pytest.mark.skipif(has_nvidia_gpu(), reason="needs a machine without an NVIDIA GPU")
@pytest.mark.slow
def test_without_a_gpu_nvidia_gets_one_line_unless_it_is_asked_for(gpu_python):
    for result in (
        wb.doctor(python=gpu_python),
        wb.doctor(python=gpu_python, providers="cpu"),
        wb.providers(python=gpu_python),
        wb.select(python=gpu_python, budget=0.1),
        wb.copies(python=gpu_python, budget=0.1),
    ):
        about = re.compile("nvidia|cuda|tensorrt", re.IGNORECASE)
        said = [each for each in result.findings if about.search(each.message + each.remedy)]
        expected = [("gpu-providers-unused", "info")]
        if result.kind == "copies":  # It may name CUDA as a provider on which binding helps.
            said = [each for each in said if each.id != "no-device-copies"]
            expected = []
        assert [(each.id, each.severity) for each in said] == expected
    asked = finding(
        wb.select(providers="cuda", python=gpu_python, budget=0.1), "provider-unavailable"
    )
    assert asked.severity == "warning" and "no NVIDIA GPU was found" in asked.message


@pytest.mark.skipif(has_nvidia_gpu(), reason="needs a machine without an NVIDIA GPU")
@pytest.mark.parametrize(
    ("vendor", "kind", "expected"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x8086", "0x030000", False)],
)
def test_a_gpu_is_seen_without_its_driver(tmp_path, vendor, kind, expected):
    device = tmp_path / "0000:01:00.0"
    device.mkdir()
    (device / "vendor").write_text(f"{vendor}\n")
    (device / "class").write_text(f"{kind}\n")
    assert has_nvidia_gpu(tmp_path) is expected


def test_absent_off_the_path_and_wrong_version_are_told_apart(gpu_python, monkeypatch):
    before = states(wb.doctor(python=gpu_python, providers="cuda"))
    if any(before[name].state != "absent" for name in ("libcublas", "libcurand", "libcudnn")):
        pytest.skip("this machine has some of CUDA's libraries")
    for name in (f"nvidia/cublas/lib/{before['libcublas'].name}", "torch/lib/libcudnn.so.8"):
        (site(gpu_python) / name).parent.mkdir(parents=True)
        (site(gpu_python) / name).touch()
    result = wb.doctor(python=gpu_python, providers="cuda")
    found = [states(result)[name].state for name in ("libcublas", "libcudnn", "libcurand")]
    assert found == ["off the path", "wrong version", "absent"]
    from_pip = finding(result, "libraries-off-path")
    assert from_pip.severity == "info" and "preload_dlls()" in from_pip.remedy
    (site(gpu_python) / "torch/lib" / before["libcurand"].name).touch()
    result = wb.doctor(python=gpu_python, providers="cuda")
    folder = re.search(r"LD_LIBRARY_PATH=(.+?):\$", finding(result, "libraries-off-path").remedy)[1]
    monkeypatch.setenv("LD_LIBRARY_PATH", folder)
    assert states(wb.doctor(python=gpu_python, providers="cuda"))["libcublas"].state == "found"


DRIVER = """#include <string.h>
int cuInit(int f) { return 0; }
int cuDriverGetVersion(int *v) { *v = VERSION; return 0; }
int cuDeviceGetCount(int *n) { *n = 1; return 0; }
int cuDeviceGet(int *d, int i) { *d = i; return 0; }
int cuDeviceGetName(char *s, int n, int d) { strcpy(s, "Some GPU"); return 0; }
int cuDeviceGetAttribute(int *v, int a, int d) { *v = a == 75 ? GPU / 10 : GPU % 10; return 0; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("version", "gpu", "expected"),
    [(99000, 86, set()), (12040, 86, {"driver-too-old"}), (99000, 61, {"gpu-not-supported"})],
)
@pytest.mark.slow
def test_the_drivers_answers_are_held_against_the_build(
    gpu_python, tmp_path, monkeypatch, version, gpu, expected
):
    flags = ["-shared", "-fPIC", f"-DVERSION={version}", f"-DGPU={gpu}", "-xc", "-"]
    subprocess.run(
        ["cc", *flags, "-o", tmp_path / "libcuda.so.1"], input=DRIVER.encode(), check=True
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    result = wb.doctor(python=gpu_python, providers="cuda")
    assert finding_ids(result) & {"no-driver", "driver-too-old", "gpu-not-supported"} == expected
    assert result.driver.gpus[0].capability == gpu


def test_it_works_where_there_is_no_runtime(environment, cli):
    result = cli.json("doctor", "--python", environment())
    assert "no-runtime" in {each["id"] for each in result["findings"]}


@pytest.mark.network
def test_a_real_wheel_conflict_and_its_aftermath_are_fixed_by_the_printed_commands(environment):
    python = environment("onnxruntime-gpu", with_pip=True)

    def pip(*words):
        subprocess.run([python, "-m", "pip", "-q", *words], check=True, capture_output=True)

    def has_cuda():
        return "cuda" in wb.doctor(python=python).facts["providers in the build"]

    pip("install", "onnxruntime")
    culprit = site(python) / "face_tool-1.0.dist-info"
    culprit.mkdir()
    (culprit / "METADATA").write_text(
        "Name: face_tool\nVersion: 1.0\nRequires-Dist: onnxruntime>=1\n"
    )
    result = wb.doctor(python=python)
    conflict = finding(result, "wheel-conflict").data
    assert conflict["in_use"] == "onnxruntime"
    assert conflict["wanted_by"] == {"onnxruntime": ["face-tool"]}
    assert not has_cuda()
    run_remedy(result, "wheel-conflict")
    assert has_cuda()

    pip("install", "onnxruntime")
    pip("uninstall", "-y", "onnxruntime")
    run_remedy(wb.doctor(python=python), "broken-install")
    assert has_cuda()


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cgroup": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ({"cgroup": "0::/", "cpu.max": "max 100000"}, None),
        (
            {
                "cgroup": "3:cpu,cpuacct:/x",
                "cpu/cpu.cfs_quota_us": "50",
                "cpu/cpu.cfs_period_us": "100",
            },
            0.5,
        ),
        ({"cgroup": "3:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_the_quota_is_read_from_both_kinds_of_control_group(tmp_path, files, quota):
    for name, text in files.items():
        file = tmp_path / Path("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")
    assert cpu_quota(tmp_path) == quota


def test_a_quota_below_the_pool_gets_a_thread_count():
    [warning] = CpuLimits(pool=16, affinity=32, quota=2.5).findings()
    assert warning.data == {"usable_cpus": 2.5, "threads": 16, "fitting_threads": 2}
    assert "intra_op_num_threads = 2" in warning.remedy
    assert not list(CpuLimits(pool=4, affinity=8, quota=4).findings())


def test_the_variable_for_threads_counts_only_where_the_build_reads_it(tmp_path, monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "2")
    binary = tmp_path / "capi" / "onnxruntime_pybind11_state.so"
    binary.parent.mkdir()
    for name, reads_it in ((THREADS_VARIABLE, True), ("OTHER", False)):
        binary.write_bytes(f"\0{name}\0".encode())
        limits = dataclasses.replace(cpu_limits(tmp_path), pool=16, affinity=32, quota=2.5)
        assert bool(list(limits.findings())) != reads_it
        [warning] = dataclasses.replace(limits, quota=1).findings()
        assert (f"{THREADS_VARIABLE}=1" in warning.remedy) == reads_it


def test_duplicates_and_damaged_metadata_are_still_seen(tmp_path, monkeypatch):
    for name, metadata in {
        "onnxruntime-1.1": b"Name: onnxruntime\nVersion: 1.1\n",
        "onnxruntime-1.2": b"\xff\0 damaged",
        "onnxruntime_gpu-1.3": None,
        "rembg-2": b"Name: rembg\nAuthor: Jos\xe9\nRequires-Dist: onnxruntime\n",
    }.items():
        record = tmp_path / f"{name}.dist-info"
        record.mkdir()
        if metadata:
            (record / "METADATA").write_bytes(metadata)
        if name.startswith("onnxruntime"):
            (record / "RECORD").write_text("onnxruntime/__init__.py,,\nonnxruntime/a.pyc,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = installation.describe()["packages"][:4]
    assert [(p["name"], p["version"], p["lost_files"], p["wants"]) for p in found] == [
        ("onnxruntime", "1.1", 1, []),
        ("onnxruntime", "1.2", 1, []),
        ("onnxruntime-gpu", "1.3", 1, []),
        ("rembg", "2", 0, ["onnxruntime"]),
    ]
