import json

import numpy as np
import onnx
import pytest
from support import QUICK, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.select.policies import POLICIES
from workbench.diagnosis.kernels.registry import Registry

MIXED = """g (float[n, 3, 3] x, double[4] d) => (float[n] y, double[4] e, float[m] r) {
    a = Sin(x)  b = Det(a)  y = Cos(b)  e = Sin(d)
    s = Shape(a)  p = ReduceProd(s)  r = Reshape(a, p)
}"""


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("mixed") / "m.onnx", MIXED)


def reasons(candidate):
    return {node.name: (node.why, node.bytes_crossing) for node in candidate.cpu_nodes}


@pytest.mark.webgpu
def test_each_node_on_the_cpu_has_its_reason_and_its_bytes(mixed):
    result = wb.select(mixed, "webgpu", dims={"n": 5}, **QUICK)
    webgpu = result.candidate("webgpu")
    assert reasons(webgpu) == {
        "Det → b": ("operator", 5 * 9 * 4 + 5 * 4),
        "Sin → e": ("type", 0),
        "ReduceProd → p": ("shape", 0),
    }
    assert sum(part.nodes for part in webgpu.partitions) == sum(webgpu.nodes.values()) == 7
    assert "no kernel for Det" in finding(result, "nodes-on-cpu").message
    assert len(result.plot("partitions").data) == 2


@pytest.mark.qnn
def test_a_compiling_provider_counts_what_crosses_its_borders(mixed):
    qnn = wb.select(mixed, "qnn", dims={"n": 5}, **QUICK).candidate("qnn")
    assert reasons(qnn) == {"Det → b": ("declined", 200), "Sin → e": ("declined", 0)}


@pytest.mark.webgpu
def test_a_node_forced_to_the_cpu_is_not_blamed_on_a_kernel(tmp_path):
    graph = "g (float[1, 8] x) => (float[1, 8] y) { a = Sin(x) b = Mul(a, w) y = Cos(b) }"
    weights = {"w": np.arange(4096, dtype=np.float32)[:8], "external": True}
    model = write_model(tmp_path / "m.onnx", graph, names=["in", "middle", "out"], **weights)
    result = wb.select(model, "webgpu", options={"webgpu.forceCpuNodeNames": "middle"}, **QUICK)
    webgpu = result.candidate("webgpu")
    assert reasons(webgpu) == {"middle": ("declined", 64)}
    assert [part.provider for part in webgpu.partitions] == ["webgpu", "cpu", "webgpu"]


def test_an_open_ended_kernel_does_not_serve_a_later_opset():
    kernel = {"operator": "Resize", "domain": "", "versions": [18, 2**31 - 1], "types": {}}
    registry, node = (
        Registry("cuda", [kernel], False),
        onnx.helper.make_node("Resize", ["x"], ["y"]),
    )
    assert [registry.why_not(node, opset, [])[0] for opset in (18, 19)] == ["declined", "opset"]


@pytest.mark.webgpu
@pytest.mark.parametrize(("limit", "status"), [((), 0), (("3",), 0), (("2",), 1)])
def test_require_counts_the_nodes_on_the_cpu(cli, mixed, limit, status):
    words = ["--require", "WebGPU", "--allow-emulated", *["--max-cpu-nodes"] * len(limit), *limit]
    done = cli("select", mixed, *words, "--budget", "0.2", "--json")
    assert (done.returncode, json.loads(done.stdout)["passed"]) == (status, not status)


@pytest.mark.slow
def test_require_exits_1_when_the_provider_is_not_there(cli, empty_cache):
    done = cli("select", "--require", "qnn", "--budget", "0.2")
    assert done.returncode == 1 and "qnn is required" in done.stdout
    assert cli("select", "--max-cpu-nodes", "0").returncode == 2


@pytest.mark.webgpu
def test_the_ways_to_choose_stand_beside_the_measurement():
    result = wb.select(providers="cpu", policies=True, **QUICK)
    by_way = {
        way: [c for c in result.choices if c.way == way] for way in ("device", "policy", "delegate")
    }
    assert {"cpu", "webgpu"} <= {each.picks for each in by_way["device"]}
    assert [each.asked for each in by_way["policy"] if each.picks] == list(POLICIES)
    assert [(each.picks, each.is_fastest) for each in by_way["delegate"]] == [("cpu", True)]
    misled = any(each.picks != "cpu" for each in by_way["policy"])
    assert misled == ("policy-differs" in finding_ids(result))
