"""A verdict rests on the answers: classes, lines, order, detections, neighbours and sound."""

import numpy as np
import pytest
from programs import adopt_first_candidate
from support import finding, write_model

import workbench as wb
from workbench.commands.tune.steps import SearchSteps
from workbench.measure.agreement import Allowance, Roles, judge, read_roles
from workbench.models.graph import read_graph

INT8 = {"tolerance": 0.2, "is_lossy": True, "precision": "int8"}
FP16 = {"tolerance": 0.03, "is_lossy": True, "precision": "fp16"}
Y = frozenset({"y"})


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def judged(expected, actual, roles, **allowance):
    pairs = [
        (f"set {n}", {"y": a}, {"y": b})
        for n, (a, b) in enumerate(zip(expected, actual, strict=True))
    ]
    return judge(pairs, Allowance(**INT8 | allowance), roles=Roles(**roles))


def logits(count, swapped=0, margin=1.0):
    """One row for each set. Far from zero, so that a swap of the best two barely shows."""
    old = 30 + normal(count, 1, 10) / 10
    old[:, 0, 0] = 34 + margin + normal(count) / 100
    old[:, 0, 1] = 34
    new = old.copy()
    new[:swapped, 0, :2] = old[:swapped, 0, 1::-1]
    return old + normal(count, 1, 1), new + normal(count, 1, 1)


@pytest.mark.parametrize("loose", [{}, {"min_cosine": 0.9}, {"tolerance": 0.9, "is_given": True}])
def test_no_limit_on_the_distance_excuses_changed_answers(loose):
    check = judged(*logits(100, swapped=3), {"scores": Y}, **loose)
    assert (check.verdict, check.cause, check.worst_set) == ("differ", "answers", "set 0")
    assert (check.answers, check.answers_changed) == (100, 0.03) and check.cosine > 0.999


@pytest.mark.parametrize(
    ("count", "swapped", "limit", "verdict"),
    [
        (100, 2, None, "match"),
        (100, 3, 0.05, "match"),
        (100, 1, 0, "differ"),
        (49, 0, None, "unproven"),
        (10, 1, None, "unproven"),
        (10, 2, None, "differ"),
        (25, 1, 0.05, "match"),
        (100, 0, 0.005, "unproven"),
    ],
)
def test_the_limit_and_how_many_answers_it_takes_to_show_it(count, swapped, limit, verdict):
    check = judged(*logits(count, swapped), {"scores": Y}, max_changed=limit)
    assert check.verdict == verdict
    assert verdict != "unproven" or f"at least {200 if limit else 50}" in check.detail


def test_close_calls_are_counted_and_do_not_fail():
    clear = logits(60)
    close = logits(40, swapped=40, margin=0.5)
    old, new = (np.concatenate(pair) for pair in zip(clear, close, strict=True))
    check = judged(old, new, {"scores": Y})
    assert check.verdict == "match"
    assert check.loss_text == "40 of 100 best classes or tokens changed, and 0 of the 60 clear ones"


def test_sets_that_made_the_conversion_are_not_counted():
    seen = frozenset(f"set {n}" for n in range(60))
    check = judged(*logits(100), {"scores": Y}, seen_sets=seen)
    assert (check.verdict, check.answers) == ("unproven", 40) and "beside 60 sets" in check.detail


@pytest.mark.parametrize(("swapped", "verdict"), [(0, "unproven"), (30, "differ")])
def test_with_no_other_sets_they_can_condemn_it_and_never_clear_it(swapped, verdict):
    seen = frozenset(f"set {n}" for n in range(100))
    check = judged(*logits(100, swapped), {"scores": Y}, seen_sets=seen)
    assert (check.verdict, check.answers) == (verdict, 100)


def test_probabilities_masked_logits_and_the_classes_of_pixels():
    old, new = logits(100, swapped=5)
    softmax = [np.exp(z - 30) / np.exp(z - 30).sum(-1, keepdims=True) for z in (old, new)]
    masked = [np.where(np.arange(10) == 9, -np.inf, z - 50) for z in (old, new)]
    pixels = [z[:, 0].T.reshape(1, 1, 10, 10, 10) for z in (old, new)]
    for pair in (softmax, masked, pixels):
        assert judged(*pair, {"scores": Y}).answers_changed == 0.05


def test_one_close_frame_misreads_a_line_of_text():
    best = np.random.default_rng(0).integers(1, 30, (60, 1, 40)) * (np.arange(40) % 2)
    old = 5.0 * np.eye(32)[best] + normal(60, 1, 40, 32) / 100
    old[:, 0, 1, 30] = 4.8
    new = old.copy()
    new[:6, 0, 1, 30] = 5.2
    check = judged(old, new, {"scores": Y})
    assert (check.cause, check.answer_counts.kind, check.answers_changed) == (
        "answers",
        "lines",
        0.1,
    )


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize(("noise", "verdict"), [(0.05, "match"), (1.5, "differ")])
def test_a_rerankers_order(rows, noise, verdict):
    old = (100 + 4 * normal(320)).reshape(-1, rows, 1)
    check = judged(old, old + noise * normal(*old.shape, seed=1), {"scores": Y})
    assert (check.verdict, check.answer_counts.kind) == (verdict, "ranks") and check.cosine > 0.9


@pytest.mark.parametrize(("lost", "verdict"), [(0, "match"), (10, "differ")])
def test_detections_count_beside_boxes_and_not_among_the_background(lost, verdict):
    old = np.concatenate([300 + 50 * normal(4, 1, 4, 2000), np.full((4, 1, 3, 2000), 0.01)], axis=2)
    old[:, 0, 5, :50] = 0.8
    new = old.copy()
    new[0, 0, 5, :lost] = 0.45
    check = judged(old, new, {"sigmoids": Y})
    assert (check.verdict, check.answers, check.answers_changed) == (verdict, 200, lost / 200)


@pytest.mark.parametrize(("noise", "verdict"), [(0.02, "match"), (1.5, "differ")])
def test_neighbours_among_embeddings_that_share_a_large_mean(noise, verdict):
    old = 30 + normal(400, 1, 3, 64)
    check = judged(old, old + noise * normal(*old.shape, seed=1), {"embeddings": Y})
    assert (check.verdict, check.answer_counts.kind) == (verdict, "neighbours")
    assert check.cosine > 0.998
    repeated = np.concatenate([old[:10]] * 20)
    assert judged(repeated, repeated + 1e-3, {"embeddings": Y}).verdict == "unproven"


def test_a_waveform_may_shift_but_not_hiss():
    times = np.arange(40_000) / 22_050
    old = [np.sin(2 * np.pi * pitch * times)[None] / 2 for pitch in (200, 310)]
    shifted = [np.roll(sound, 2) for sound in old]
    check = judged(old, shifted, {}, **FP16)
    assert check.verdict == "match" and check.error > 3 * FP16["tolerance"]
    hissing = [sound + normal(*sound.shape) / 8 for sound in old]
    assert judged(old, hissing, {}).cause == "answers"


def test_a_large_error_is_excused_only_by_enough_answers_and_not_against_the_users_limit():
    old = 8 * np.eye(10)[np.arange(100) % 10][:, None] + normal(100, 1, 10) / 2
    roles = {"scores": Y}
    assert judged(old, 1.1 * old, roles, **FP16).verdict == "match"
    assert judged(old[:9], 1.1 * old[:9], roles, **FP16).cause == "error"
    assert judged(old, 1.1 * old, roles, **FP16, is_given=True).cause == "error"
    assert judged(old, 2 * old, roles, **FP16).cause == "error"
    assert judged(old[:9], 1.0001 * old[:9], roles, **FP16).verdict == "match"


@pytest.mark.parametrize(
    ("name", "nodes", "role"),
    [
        ("y", "y = Softmax(x)", "scores"),
        ("y", "s = Sigmoid(x) y = Concat<axis = 0>(x, s)", "sigmoids"),
        ("y", "n = ReduceL2<axes = [1]>(x) y = Div(x, n)", "embeddings"),
        ("sentence_embedding", "sentence_embedding = Tanh(x)", "embeddings"),
        ("masks", "masks = Neg(x)", "masks"),
        ("y", "y = Add(x, x)", "may_be_scores"),
    ],
)
def test_the_graph_says_what_an_output_means(tmp_path, name, nodes, role):
    graph = f"g (float[n, 32] x) => (float[m, 32] {name}) {{ {nodes} }}"
    assert getattr(read_roles(read_graph(write_model(tmp_path / "m.onnx", graph))), role) == {name}


def test_a_dense_layer_with_no_clear_class_is_not_taken_for_a_classifier():
    old = normal(20, 1, 4) / 100
    check = judged(old, old + normal(20, 1, 4, seed=1) / 1e4, {"scores": Y, "may_be_scores": Y})
    assert (check.verdict, check.answers) == ("match", None)


@pytest.mark.parametrize(
    ("given", "parsed"), [("2%", "2%"), (" 0.5 %", "0.5%"), (0.05, "5%"), (0, "0%")]
)
def test_max_changed_is_a_percentage_or_a_share(given, parsed):
    assert wb.Settings.parse({"max_changed": given}).max_changed == parsed


@pytest.mark.parametrize("given", ["2", "101%", "-1%", "some"])
def test_max_changed_refuses_what_is_neither(given):
    with pytest.raises(wb.WorkbenchError, match=r"max.changed"):
        wb.Settings.parse({"max_changed": given})


def classifier(folder, offset):
    """A large `offset` in every class hides the error from a cosine. Input 0 is not read."""
    graph = "g (float[n, 64] x) => (float[n, 10] logits) { h = MatMul(x, w) logits = Add(h, b) }"
    weight = (normal(64, 10) / 3).astype("f")
    weight[0] = 0
    return write_model(folder / "m.onnx", graph, w=weight, b=np.full(10, offset, "f"))


def rows(count, unread=0):
    """A large `unread` value makes the steps of int8 coarse for all the others."""
    values = normal(count, 16, 64, seed=2)
    values[..., 0] = unread
    return [{"x": x.astype("f")} for x in values]


@pytest.mark.slow
def test_prepare_rejects_changed_classes_and_counts_them_in_its_headline(tmp_path):
    given = {"int8": "static", "reduce_range": True, "retry": False, "out": None, "budget": 0.05}
    ruined = wb.prepare(classifier(tmp_path, 400), inputs=rows(40, 250), **given)
    step = ruined.step("int8-static")
    assert (step.status, step.agreement.cause) == ("differs", "answers") and step.cosine > 0.999
    assert f"{step.agreement.answer_counts.changed} of 384 best classes" in ruined.headline
    allowed = wb.prepare(
        classifier(tmp_path, 400), inputs=rows(40, 250), max_changed="90%", **given
    )
    assert allowed.step("int8-static").status == "ok"
    few = wb.prepare(classifier(tmp_path, 0), inputs=rows(4), **given)
    assert "at least 50" in finding(few, "step-unproven").message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shared", "calibrated", "judged_sets"), [(slice(None), 5, 5), (slice(3), 3, 7)]
)
def test_inputs_that_are_also_given_for_calibration_do_not_judge(
    tmp_path, shared, calibrated, judged_sets
):
    given = {"int8": "static", "reduce_range": True, "retry": False, "out": None, "budget": 0.05}
    inputs = rows(10)
    result = wb.prepare(classifier(tmp_path, 0), inputs=inputs, calibration=inputs[shared], **given)
    step = result.step("int8-static")
    assert f"calibrated on {calibrated} inputs" in step.note
    assert f"of {16 * judged_sets} best classes" in step.agreement.answer_counts.text


@pytest.mark.slow
@pytest.mark.parametrize(("sets", "is_lossy"), [(20, True), (2, False)])
def test_max_changed_lets_tune_try_int8_on_enough_answers(tmp_path, monkeypatch, sets, is_lossy):
    adopt_first_candidate(monkeypatch)
    monkeypatch.setattr(
        SearchSteps, "stages", property(lambda steps: [steps.conversions.precision])
    )
    monkeypatch.setattr("workbench.commands.tune.recipes._LEAST_CHECKED", 2)
    monkeypatch.setattr("workbench.commands.tune.recipes._CHECKING_MS", 0)
    model = classifier(tmp_path, 0)
    tuning = wb.tune(model, "cpu", inputs=rows(sets), max_changed="2%", out=tmp_path / "out")
    assert tuning.is_lossy == is_lossy == ("of 320 best classes" in tuning.headline)
    assert is_lossy or "at least 50" in finding(tuning, "agreement-unproven").message
