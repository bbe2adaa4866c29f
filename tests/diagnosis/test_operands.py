"""Real ONNX Runtime fails; the model explains it, from the message alone and from the inputs."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import QUICK, finding, finding_ids, write_model

import workbench as wb
from workbench.diagnosis.operands.dry_run import DryRunner
from workbench.diagnosis.operands.failures import diagnose, explain_node, shapes_of
from workbench.diagnosis.operands.node_report import NodeReport
from workbench.diagnosis.operands.search import Survey
from workbench.diagnosis.operands.size_limits import limit_findings
from workbench.models.graph import read_graph


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def ids(*shape, value=7):
    return np.full(shape, value, np.int64)


SLICED = """g (int64[batch, sequence] ids) => (float[batch, sequence, 4] y) {
    [embed] e = Gather(words, ids) [length] n = Shape<start = 1>(ids)
    [cut] p = Slice(positions, zero, n, one) [add] y = Add(e, p) }"""
TABLES = {"words": floats(50, 4), "positions": floats(1, 32, 4), "zero": ints(0), "one": ints(1)}
RESHAPED = "g (float[batch, 6] x) => (float[batch, 2, 3] y) { [fold] y = Reshape(x, to) }"
MODELS = {
    "sliced": (SLICED, TABLES),
    "gathered": (
        """g (int64[batch, sequence] ids) => (float[1, sequence, 4] y) {
        s = Shape(ids) n = Gather(s, one) r = Range(zero, n, one) u = Unsqueeze(r, first)
        [look] y = Gather(table, u) }""",
        {"table": floats(32, 4), "zero": np.array(0), "one": np.array(1), "first": ints(0)},
    ),
    "ranged": (
        """g (float[batch, sequence, 4] x) => (float[batch, sequence, 4] y) {
        s = Shape(x) n = Gather(s, one) r = Range(zero, n, one) p = Gather(table, r)
        [add] y = Add(x, p) }""",
        {"table": floats(32, 4), "zero": np.array(0), "one": np.array(1)},
    ),
    "reshaped": (RESHAPED, {"to": ints(1, 2, 3)}),
    "viewed": (
        """g (float[batch, 2, 3] x) => (float[batch, 5] y) {
        [view] f = Reshape(x, to) [dense] y = Gemm(f, w) }""",
        {"to": ints(1, -1), "w": floats(6, 5)},
    ),
    "token": (
        """g (float[batch, 3, 4] x) => (float[batch, 4, 4] y) {
        [join] y = Concat<axis = 1>(first, x) }""",
        {"first": floats(1, 1, 4)},
    ),
    "state": (
        """g (float[time, batch, 3] x) => (float[time, 1, batch, 2] y) {
        [cell] y = LSTM<hidden_size = 2>(x, w, r, , , h, h) }""",
        {"w": floats(1, 8, 3), "r": floats(1, 8, 2), "h": floats(1, 1, 2)},
    ),
    "split": (
        """g (float[1, time] x) => (float[1, ?] a, float[1, ?] b) {
        [two] a, b = Split<axis = 1>(x, s) }""",
        {"s": ints(5, 7)},
    ),
    "where": (
        "g (float[1, time] x) => (float[1, time] y) { [choose] y = Where(keep, x, x) }",
        {"keep": np.arange(20).reshape(1, 20) > 3},
    ),
    "masked": (
        """g (float[unk__1, unk__2] x, float[unk__3, unk__4] mask) => (float[?, ?] y) {
        [hide] y = Mul(x, mask) }""",
        {},
    ),
    "cached": (
        """g (float[1, new] x, float[1, past] cache, float[1, total] mask) => (float[1, ?] y) {
        all = Concat<axis = 1>(cache, x) [hide] y = Mul(all, mask) }""",
        {},
    ),
    "pyramid": (
        """g (float[1, 1, height, 8] x) => (float[1, 2, height, 8] y) {
        s = MaxPool<kernel_shape = [8, 8], strides = [8, 8]>(x) b = Resize(s, , up)
        [skip] y = Concat<axis = 1>(x, b) }""",
        {"up": np.array([1, 1, 8, 8], np.float32)},
    ),
    "convolved": (
        """g (float[1, channels, 9, width] x) => (float[1, 16, 5, ?] y) {
        [conv] c = Conv(x, w) y = Relu(c) }""",
        {"w": floats(16, 3, 5, 5)},
    ),
    "dense": (
        """g (float[batch, features] x) => (float[batch, 5] y) {
        [dense] h = MatMul(x, w) y = Add(h, b) }""",
        {"w": floats(6, 5), "b": floats(5)},
    ),
    "ranked": (
        "g (float[1, boxes] x) => (float[1, 10] y) { [best] y, i = TopK(x, k) }",
        {"k": ints(10)},
    ),
    "branch": (
        """g (float[batch, 6] x, bool go) => (float[batch, 2, 3] y) { [choice] y = If(go) <
        then_branch = a () => (float[?, 2, 3] t) { [inner] t = Reshape(x, to) },
        else_branch = b () => (float[?, 2, 3] e) { n = Neg(x) [other] e = Reshape(n, to) }> }""",
        {"to": ints(1, 2, 3)},
    ),
    "unnamed": (RESHAPED.replace("[fold] ", ""), {"to": ints(1, 2, 3)}),
    "scattered": (
        """g (float[n] x, int64[2] at, float[2] new) => (float[n] y) {
        p = Abs(at) [write] y = ScatterElements(x, p, new) }""",
        {},
    ),
}


def failure(model, bad, good, kind, subject, **data):
    """A model, inputs that fail, inputs as the remedy asks, and the finding that is expected."""
    return pytest.param(model, bad, good, kind, subject, data, id=f"{model}-{kind}")


FAILURES = [
    failure(
        "sliced",
        [ids(2, 33)],
        [ids(2, 32)],
        "too-many-positions",
        "sequence",
        positions=32,
        size=33,
    ),
    failure("gathered", [ids(1, 40)], [ids(1, 32)], "too-many-positions", "sequence", positions=32),
    failure(
        "sliced",
        [ids(1, 3, value=50)],
        [ids(1, 3, value=49)],
        "index-outside-table",
        "embed",
        inputs=["ids"],
        rows=50,
    ),
    failure(
        "ranged", [floats(1, 40, 4)], [floats(1, 32, 4)], "too-many-positions", "sequence", size=40
    ),
    failure("reshaped", [floats(8, 6)], [floats(1, 6)], "batch-fixed", "fold", most=1, size=8),
    failure("viewed", [floats(4, 2, 3)], [floats(1, 2, 3)], "batch-fixed", "view", most=1),
    failure("token", [floats(2, 3, 4)], [floats(1, 3, 4)], "batch-fixed", "join", most=1),
    failure("state", [floats(5, 2, 3)], [floats(5, 1, 3)], "batch-fixed", "cell", most=1),
    failure("unnamed", [floats(2, 6)], [floats(1, 6)], "batch-fixed", "y"),
    failure(
        "branch",
        [floats(2, 6), np.array(True)],
        [floats(1, 6), np.array(True)],
        "batch-fixed",
        "inner",
    ),
    failure("split", [floats(1, 13)], [floats(1, 12)], "size-fixed", "time", least=12, most=12),
    failure("where", [floats(1, 21)], [floats(1, 20)], "size-fixed", "time", least=20, most=20),
    failure("masked", [floats(1, 4), floats(1, 5)], [floats(1, 4)] * 2, "sizes-disagree", "hide"),
    failure(
        "cached",
        [floats(1, 2), floats(1, 3), floats(1, 2)],
        [floats(1, 2), floats(1, 3), floats(1, 5)],
        "sizes-disagree",
        "hide",
    ),
    failure(
        "pyramid",
        [floats(1, 1, 20, 8)],
        [floats(1, 1, 24, 8)],
        "size-not-multiple",
        "height",
        stride=8,
    ),
    failure(
        "convolved", [floats(1, 3, 9, 4)], [floats(1, 3, 9, 5)], "size-too-small", "width", least=5
    ),
    failure(
        "convolved",
        [floats(1, 4, 9, 9)],
        [floats(1, 3, 9, 9)],
        "size-fixed",
        "channels",
        least=3,
        most=3,
    ),
    failure("dense", [floats(2, 7)], [floats(2, 6)], "size-fixed", "features", least=6, most=6),
    failure("ranked", [floats(1, 9)], [floats(1, 10)], "size-too-small", "boxes", least=10),
    failure(
        "scattered",
        [floats(3), ints(0, 9), floats(2)],
        [floats(3), ints(0, 2), floats(2)],
        "node-operands",
        "write",
        values_of=["at"],
    ),
]
# What a message must say beyond its data. Each way to diagnose says one of the phrases.
WORDING = {
    ("sliced", "too-many-positions"): ["32 positions, and you gave 33"],
    ("sliced", "index-outside-table"): ["'ids' holds 50"],
    ("reshaped", "batch-fixed"): ["1 in Reshape 'fold', and you gave 8"],
    ("unnamed", "batch-fixed"): ["the Reshape that makes 'y'"],
    ("masked", "sizes-disagree"): ["axis 1 of the input 'mask'"],
    ("cached", "sizes-disagree"): ["'new' and 'past'", "'cache[1]' and 'x[1]'"],
    ("scattered", "node-operands"): ["second operand comes from the values of 'at'"],
}


def made(folder, name):
    text, weights = MODELS[name]
    return write_model(folder / f"{name}.onnx", text, **weights)


def run(model, values):
    """The feeds, and what ONNX Runtime says of a failure."""
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    feeds = dict(zip((port.name for port in session.get_inputs()), values, strict=True))
    try:
        session.run(None, feeds)
    except Exception as error:
        return feeds, NodeReport.read(str(error))
    return feeds, None


def explained(model, report):
    return explain_node(model, node=report.node, operator=report.operator, message=report.message)


@pytest.mark.parametrize(("name", "bad", "good", "kind", "subject", "data"), FAILURES)
def test_a_failure_is_traced_to_its_cause_and_the_remedy_works(
    tmp_path, name, bad, good, kind, subject, data
):
    model = made(tmp_path, name)
    feeds, report = run(model, bad)
    with_inputs = diagnose(read_graph(model), report, shapes_of(feeds), feeds).finding
    for cause in (explained(model, report), with_inputs):
        assert (cause.id, cause.subject) == (kind, subject)
        assert {key: cause.data[key] for key in data} == data
        if phrases := WORDING.get((name, kind)):
            assert any(phrase in cause.message for phrase in phrases)
    assert run(model, good)[1] is None


def test_a_wrapped_message_reads_the_same(tmp_path):
    model = made(tmp_path, "sliced")
    _, report = run(model, [ids(1, 33)])
    wrapped = NodeReport(report.node, report.operator, report.message.replace(" ", "\n   "))
    assert explained(model, wrapped).message == "The model has 32 positions, and you gave 33."


def test_the_error_of_another_model_gets_no_cause(tmp_path):
    other = write_model(tmp_path / "m.onnx", SLICED, **{**TABLES, "positions": floats(1, 64, 4)})
    _, report = run(made(tmp_path, "sliced"), [ids(1, 33)])
    assert explained(other, report).id == "other-model"
    assert explained(made(tmp_path, "dense"), report).id == "node-not-in-model"
    assert explain_node(other, node="", operator="", message="out of memory") is None


def test_a_failure_that_is_not_about_sizes_is_not_put_down_to_a_limit(tmp_path):
    message = "Failed to allocate memory for requested buffer of size 6442450944"
    for name, node, operator in (("sliced", "add", "Add"), ("convolved", "conv", "Conv")):
        cause = explain_node(made(tmp_path, name), node=node, operator=operator, message=message)
        assert cause.id == "node-operands"


def test_a_node_in_a_loop_is_traced_to_the_outer_inputs(tmp_path):
    text = """g (int64 trips, float[4] x) => (float[?] y) { [steps] y = Loop(trips, "") <
        body = step (int64 i, bool go) => (bool on, float v) {
        on = Identity(go) [pick] v = Gather(x, i) }> }"""
    model = write_model(tmp_path / "m.onnx", text)
    _, report = run(model, [np.array(5), floats(4)])
    cause = explained(model, report)
    assert (cause.subject, cause.data["inputs"]) == ("pick", ["trips"])
    assert "index 4 is computed from" in cause.message
    assert run(model, [np.array(4), floats(4)])[1] is None


@pytest.mark.parametrize("name", MODELS)
def test_each_limit_that_is_reported_is_where_the_runtime_starts_to_fail(tmp_path, name):
    model = made(tmp_path, name)
    graph = read_graph(model)
    survey = Survey(DryRunner(graph))

    def runs(sizes):
        values = []
        for info in graph.inputs:
            shape = [sizes.get(side, side) for side in survey.search.axes[info.name]]
            values.append(np.zeros(shape, info.type_name))
        return run(model, values)[1] is None

    assert runs(survey.sizes)
    assert bool(survey.limits) == (name not in ("masked", "cached", "scattered"))
    for limit in survey.limits:
        allowed = [limit.least, limit.most]
        if limit.stride > 1:
            allowed.append(limit.stride * 3)
        for size in filter(None, allowed):
            assert runs(survey.sizes | {limit.dimension: size})
        assert not runs(survey.sizes | {limit.dimension: limit.failing})


def test_a_batch_that_is_joined_without_an_error_is_reported(tmp_path):
    text = "g (float[batch, 2, 3] x) => (float[batch, 6] y) { [view] y = Reshape(x, to) }"
    for to, expected in (([1, -1], ["batch-fixed"]), ([0, -1], []), ([-1, 6], [])):
        model = write_model(tmp_path / "m.onnx", text, to=ints(*to))
        survey = Survey(DryRunner(read_graph(model)))
        assert [limit.id for limit in limit_findings(survey)] == expected


def test_inspect_warns_only_of_what_the_export_fixed(tmp_path):
    result = wb.inspect(made(tmp_path, "sliced"))
    assert [(limit.dimension, limit.most) for limit in result.limits] == [("sequence", 32)]
    assert [note.severity for note in result.findings] == ["info"]
    assert result.loads
    assert finding(wb.inspect(made(tmp_path, "reshaped")), "batch-fixed").severity == "warning"


@pytest.mark.parametrize("dims", [{"sequence": 33}, {"sequence": "8..40"}])
def test_a_command_puts_a_size_down_to_the_size_and_not_to_generated_values(tmp_path, dims):
    with pytest.raises(wb.WorkbenchError, match="has 32 positions, and you gave") as caught:
        wb.select(made(tmp_path, "sliced"), "cpu", dims=dims, **QUICK)
    assert "generated for" not in caught.value.cause and "--inputs" not in caught.value.remedy


@pytest.mark.parametrize("place", [1, 3])
def test_a_later_set_is_named_with_its_cause(tmp_path, place):
    for number in range(4):
        np.savez(tmp_path / f"{number}.npz", ids=ids(1, 4, value=60 if number == place else 7))
    with pytest.raises(wb.WorkbenchError, match=rf"{place}\.npz.*'ids' holds 60"):
        wb.select(made(tmp_path / "model", "sliced"), "cpu", inputs=tmp_path, **QUICK)


def test_a_size_that_no_guess_has_is_read_from_the_model(tmp_path):
    result = wb.select(made(tmp_path, "split"), "cpu", **QUICK)
    assert result.model.assumed == {"time": 12}


def test_a_second_model_that_takes_fewer_sizes_says_so(tmp_path):
    free = write_model(tmp_path / "free.onnx", RESHAPED, to=ints(-1, 2, 3))
    result = wb.select([free, made(tmp_path, "reshaped")], "cpu", dims={"batch": 4}, **QUICK)
    assert b"The export fixed batch 1 in Reshape 'fold'" in result.to_json()


def test_a_loop_that_outgrows_the_positions_says_so(tmp_path):
    text = """g (float[1, sequence, 4] x) => (float[1, ?, 4] y) {
        n = Shape<start = 1, end = 2>(x) p = Slice(positions, zero, n, one) [add] a = Add(x, p)
        y = Concat<axis = 1>(a, a) }"""
    model = write_model(
        tmp_path / "m.onnx", text, **{k: TABLES[k] for k in ("positions", "zero", "one")}
    )
    with pytest.raises(wb.WorkbenchError, match="32 positions, and you gave 64"):
        wb.copies(model, "cpu", feed={"y": "x"}, steps=4, **QUICK)


RANGE = "g (int64 a, int64 b, int64 c) => (int64[?] y) { y = Range(a, b, c) }"
CLIP = "g (int64[2] x) => (int64[2] y) { y = Clip(x) }"
ATAN = "g (TYPE[2] x) => (TYPE[2] y) { [odd] y = Atan(x) }"


@pytest.mark.parametrize(
    ("text", "opset", "said", "fixed"),
    [
        (CLIP, 11, "It does from opset 12", (CLIP, 12)),
        (RANGE, 10, "Range is standard from opset 11", (RANGE, 11)),
        (
            ATAN.replace("TYPE", "double"),
            17,
            "with float32 in place of float64",
            (ATAN.replace("TYPE", "float"), 17),
        ),
    ],
)
def test_a_refused_operator_gets_its_true_cause(tmp_path, text, opset, said, fixed):
    model = write_model(tmp_path / "m.onnx", text, opset=opset)
    assert said in finding(wb.inspect(model), "does-not-load").message
    with pytest.raises(wb.WorkbenchError, match=said) as caught:
        wb.select(model, "cpu")
    assert "custom" not in str(caught.value)
    ort.InferenceSession(
        write_model(model, fixed[0], opset=fixed[1]), providers=["CPUExecutionProvider"]
    )


def test_an_operator_of_another_domain_is_not_called_custom(tmp_path):
    model = write_model(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = QuickGelu(x) }")
    assert "com.microsoft" in finding(wb.inspect(model), "operator-domain").remedy
    changed = onnx.load(model)
    changed.graph.node[0].domain = "com.microsoft"
    changed.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(changed, model)
    assert wb.inspect(model).loads


def test_a_compiled_model_names_the_provider_that_is_missing(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[2] x) => (float[2] y) { y = com.microsoft.EPContext
        <source = "VitisAIExecutionProvider", ep_cache_context = "code">(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert "context-provider-missing" in finding_ids(wb.inspect(tmp_path / "m.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reshaped", "viewed", "token"])
def test_repair_frees_a_batch_that_the_export_fixed(tmp_path, name):
    model = made(tmp_path, name)
    out = tmp_path / "free.onnx"
    result = wb.prepare(model, repair=True, dims={"batch": 8}, out=out, **QUICK)
    assert result.step("repaired").status == "ok"
    sessions = [ort.InferenceSession(m, providers=["CPUExecutionProvider"]) for m in (model, out)]
    rows = floats(7, *sessions[0].get_inputs()[0].shape[1:])
    alone = np.concatenate([sessions[0].run(None, {"x": row[None]})[0] for row in rows])
    np.testing.assert_allclose(sessions[1].run(None, {"x": rows})[0], alone, atol=1e-5)


@pytest.mark.slow
def test_repair_keeps_a_batch_whose_rows_would_mix(tmp_path):
    text = """g (float[batch, 6] x) => (float[batch, 2, 3] y) {
        r = Reshape(x, to) m = ReduceMean(r) y = Sub(r, m) }"""
    model = write_model(tmp_path / "m.onnx", text, to=ints(1, 2, 3))
    result = wb.prepare(model, repair=True, out=tmp_path / "out.onnx", **QUICK)
    assert "rows differ" in finding(result, "batch-not-freed").message
    assert run(tmp_path / "out.onnx", [floats(2, 6)])[1] is not None
    with pytest.raises(wb.WorkbenchError, match="stays fixed") as caught:
        wb.prepare(model, repair=True, dims={"batch": 2}, out=None)
    assert "--repair" not in caught.value.remedy


@pytest.mark.slow
def test_a_declared_batch_is_freed_only_on_request(tmp_path):
    model = write_model(tmp_path / "m.onnx", RESHAPED.replace("batch", "2"), to=ints(2, 2, 3))
    out = tmp_path / "out.onnx"
    wb.prepare(model, repair=True, out=out, **QUICK)
    assert read_graph(out).inputs[0].shape == (2, 6)
    wb.prepare(model, repair=True, dynamic_axes={"x.0": "rows"}, out=out, **QUICK)
    assert read_graph(out).outputs[0].shape == ("rows", 2, 3)
    assert run(out, [floats(7, 6)])[1] is None
    with pytest.raises(wb.WorkbenchError, match="only the batch can"):
        wb.prepare(model, repair=True, dynamic_axes={"x.0": "rows", "x.1": "n"}, out=None)


@pytest.mark.slow
def test_repair_frees_a_batch_that_is_not_on_the_first_axis(tmp_path):
    wb.prepare(made(tmp_path, "state"), repair=True, out=tmp_path / "out.onnx", **QUICK)
    assert run(tmp_path / "out.onnx", [floats(4, 7, 3)])[1] is None


def test_an_assumed_size_follows_the_one_that_was_given(tmp_path):
    text = "g (float[1, n] a, float[1, m] b) => (float[2, n] y) { y = Concat<axis = 0>(a, b) }"
    result = wb.select(write_model(tmp_path / "m.onnx", text), "cpu", dims={"n": 20}, **QUICK)
    assert result.model.assumed == {"m": 20}


def switched(tmp_path):
    """Two sample rates with a window each, and a state that must follow the batch."""
    text = """g (float[?, 1, ?] x, float[1, ?, 1] state, bool fast) => (float[?, ?, ?] y) {
        [rate] y = If(fast) <
        then_branch = a () => (float[?, ?, ?] t) { [wide] c = Conv(x, long) m = GlobalMaxPool(c)
            p = Transpose<perm = [1, 0, 2]>(m) t = Concat<axis = 0>(p, state) },
        else_branch = b () => (float[?, ?, ?] e) { [slim] d = Conv(x, short) n = GlobalMaxPool(d)
            q = Transpose<perm = [1, 0, 2]>(n) e = Concat<axis = 0>(q, state) }> }"""
    return write_model(tmp_path / "m.onnx", text, long=floats(1, 1, 40), short=floats(1, 1, 10))


def test_each_branch_of_an_if_has_its_own_limit(tmp_path):
    model = switched(tmp_path)
    state = floats(1, 3, 1)
    result = wb.inspect(model)
    limits = [(limit.least, limit.branch[:8]) for limit in result.limits]
    assert limits == [(40, "the then"), (10, "the else")]
    assert "batch-fixed" not in finding_ids(result)
    assert [limit.kind for limit in Survey(DryRunner(read_graph(model))).limits] == ["least"]
    for fast, least in ((True, 40), (False, 10)):
        _, report = run(model, [floats(3, 1, least - 1), state, np.array(fast)])
        assert explained(model, report).data["least"] == least
        assert run(model, [floats(3, 1, least), state, np.array(fast)])[1] is None


def test_a_recurrent_state_is_generated_with_the_batch(tmp_path):
    text = "g (float[?, 4] x, float[2, ?, 4] state) => (float[2, ?, 4] y) { y = Add(x, state) }"
    assert wb.workload(write_model(tmp_path / "m.onnx", text)).feeds["state"].shape == (2, 1, 4)


def test_a_mirror_needs_more_than_its_padding(tmp_path):
    text = 'g (float[1, n] x) => (float[1, m] y) { [mirror] y = Pad<mode = "reflect">(x, pads) }'
    model = write_model(tmp_path / "m.onnx", text, pads=ints(0, 0, 0, 8))
    _, report = run(model, [floats(1, 8)])
    assert explained(model, report).data["least"] == 9
    assert run(model, [floats(1, 9)])[1] is None


def test_a_buffer_that_cannot_be_reused_is_traced_to_the_stride(tmp_path):
    text = """g (float[1, 1, n] x) => (float[1, 1, n] y) {
        s = MaxPool<kernel_shape = [1], strides = [2]>(x) [up] u = Resize(s, , scales)
        y = Add(x, u) }"""
    model = write_model(tmp_path / "m.onnx", text, scales=np.array([1, 1, 2], np.float32))
    message = "AllocateBuffer Shape mismatch attempting to re-use buffer. {1,1,21} != {1,1,22}"
    cause = explain_node(model, node="up", operator="Resize", message=message)
    assert cause.data["stride"] == 2
    assert run(model, [floats(1, 1, 21)])[1] and run(model, [floats(1, 1, 22)])[1] is None
