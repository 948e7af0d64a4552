"""Quantising under each policy and target, and with each kind of node, control flow and state."""

import numpy as np
import pytest
from support.models import noise, parse, run, session
from support.quantising import Quantised, convolutions, encoder, images, matrix, sentences, weight

import graphgear


def rows(count=12, first=0, **others):
    return [{"x": noise(3 + seed % 4, 8, seed=seed), **others} for seed in range(first, first + count)]


@pytest.mark.parametrize("on_miss", ["error", "pad", "dynamic", "mask"])
def test_each_policy_takes_requests_of_any_size_and_writes_one_file_too(tmp_path, on_miss):
    model = parse("g (float[n, 8] x) => (float[n, 8] y) { h = MatMul(x, w) y = Tanh(h) }", w=matrix(8, 8))
    made = Quantised(tmp_path, model, rows(), on_miss=on_miss, dims={"n": [4, 5]})
    served = [feeds for feeds in rows(first=50) if len(feeds["x"]) in (4, 5) or on_miss != "error"]
    served = [feeds for feeds in served if len(feeds["x"]) < 6]
    assert made.error(served) < 0.04
    made.compiled.save(tmp_path / "one.onnx")
    in_one_file = session(tmp_path / "one.onnx")
    for feeds in served:
        np.testing.assert_allclose(in_one_file.run(None, feeds)[0], made.session.run(None, feeds)[0], atol=0.02)


@pytest.mark.parametrize(("target", "wide"), [("qnn", 16), ("rknn", None)])
def test_what_is_too_wide_for_a_target_stays_in_float(tmp_path, target, wide):
    made = Quantised(tmp_path, convolutions(opset=11), images(), 16, dims={"w": 12}, target=target)
    assert {operands[:2] for operands in made.widths("Conv")} == {(wide, 8)}
    assert made.error(images(first=50)) < 0.02


def test_gears_share_their_integer_weights(tmp_path):
    model = parse("g (float[n, 8] x) => (float[n, 4096] y) { y = MatMul(x, w) }", w=matrix(8, 4096))
    sizes = [Quantised(tmp_path, model, rows(4), dims={"n": gears}).plan["weights_bytes"] for gears in (6, [2, 4, 6])]
    assert sizes[0] == sizes[1] < 0.5 * 8 * 4096 * 4


def test_a_tied_embedding_is_stored_once(tmp_path):
    model = parse(
        """g (int64[1, n] ids, int64[1, n] mask) => (float[1, n, 200] y) {
            x = Gather(table, ids) h = Tanh(x) turned = Transpose(table) y = MatMul(h, turned)
        }""",
        table=noise(200, 256),
    )
    made = Quantised(tmp_path, model, sentences(8), dims={"n": 12})
    assert made.plan["weights_bytes"] < 1.2 * 200 * 256
    assert made.widths("MatMul") == [(8, 8)]
    assert made.error(sentences(first=50)) < 0.1


@pytest.mark.parametrize(
    ("nodes", "weights", "operands"),
    [
        ("y = ConvTranspose<strides = [2]>(x, w, b)", {"w": weight(4, 6, 3), "b": noise(6)}, (8, 8, 32)),
        ("y = ConvTranspose<group = 2>(x, w, b)", {"w": weight(4, 3, 3), "b": noise(6)}, (8, 8, 32)),
        ("h = Conv(x, v) y = Conv<group = 2>(h, w)", {"v": weight(4, 4, 1), "w": weight(6, 2, 3)}, (8, 8)),
        ('y = Einsum<equation = "bcn,dc->bdn">(x, w)', {"w": weight(6, 4)}, (8, 8)),
        ("y = MatMul(w, x)", {"w": weight(6, 4)}, (8, 8)),
        (
            "f = Flatten(x) g = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(f, w, b) y = Unsqueeze(g, first)",
            {"w": weight(6, 32), "b": noise(1, 6), "first": np.int64([0])},
            (8, 8, 32),
        ),
        (
            "steps = Transpose<perm = [2, 0, 1]>(x) each, y = GRU<hidden_size = 4>(steps, w, r)",
            {"w": weight(1, 12, 4, fan_in=4), "r": weight(1, 12, 4, fan_in=4, seed=1)},
            (8, 8, 8),
        ),
    ],
)
def test_each_heavy_operator_reads_integers(tmp_path, nodes, weights, operands):
    model = parse(f"g (float[1, 4, n] x) => (float[?, ?, ?] y) {{ {nodes} }}", **weights)
    requests = [{"x": noise(1, 4, 8, seed=seed)} for seed in range(24)]
    made = Quantised(tmp_path, model, requests[:16], dims={"n": 8}, on_miss="error")
    assert made.widths("Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "MatMul")[-1][: len(operands)] == operands
    assert made.error(requests[16:]) < 0.08


def test_positions_are_not_quantised(tmp_path):
    model = parse(
        """g (float[n, 8] x, int64[n, 1] positions) => (float[n, 8] y) {
            places = Cast<to = 1>(positions) angles = MatMul(places, speeds) turn = Cos(angles)
            h = MatMul(x, w) y = Mul(h, turn)
        }""",
        w=matrix(8, 8),
        speeds=np.float32([0.5 ** np.arange(8)]),
    )

    def at(start):
        return [feeds | {"positions": start + np.arange(len(feeds["x"]))[:, None]} for feeds in rows()]

    made = Quantised(tmp_path, model, at(0), 16, dims={"n": 6})
    assert sorted(made.widths("MatMul"), key=str) == [(16, 8), (None, None)]
    assert made.error(at(5000)) < 0.02


BRANCHES = """g (float[n, 8] x, bool left) => (float[n, 8] y) {
    h = MatMul(x, w0)
    y = If(left) <
        then_branch = a () => (float[n, 8] p) { [taken] t = MatMul(h, w1) p = Relu(t) },
        else_branch = b () => (float[n, 8] q) { [other] u = MatMul(h, w2) q = Tanh(u) }>
}"""


def branching():
    return parse(BRANCHES, **{f"w{n}": matrix(8, 8, seed=n) for n in range(3)})


def test_both_branches_are_quantised_if_requests_take_both(tmp_path):
    requests = [*rows(left=np.array(True)), *rows(left=np.array(False))]
    made = Quantised(tmp_path, branching(), requests, dims={"n": 6})
    assert made.widths("MatMul") == [(8, 8)] * 3
    assert made.error(requests) < 0.04


def test_a_branch_that_no_request_takes_stays_in_float(tmp_path):
    with pytest.warns(graphgear.GraphgearWarning, match='1 heavy node will run in float, from MatMul "other"'):
        made = Quantised(tmp_path, branching(), rows(left=np.array(True)), dims={"n": 6})
    assert sorted(operands[1] or 0 for operands in made.widths("MatMul")) == [0, 8, 8]
    assert made.error(rows(left=np.array(False))) < 0.04


def test_a_loop_may_add_up_for_longer_than_it_did_in_calibration(tmp_path):
    model = parse(
        """g (float[n, 8] x, int64 trips) => (float[n, 8] y) {
            y = Loop(trips, , x) <body = b (int64 i, bool going, float[n, 8] total) => (bool on, float[n, 8] next) {
                on = Identity(going) h = MatMul(x, w) step = Relu(h) next = Add(total, step)
            }>
        }""",
        w=matrix(8, 8),
    )
    made = Quantised(tmp_path, model, rows(trips=np.array(2)), dims={"n": 6})
    assert made.widths("MatMul") == [(8, 8)]
    assert made.error(rows(trips=np.array(40))) < 0.05


def test_a_length_that_data_decides_may_tip_without_breaking_the_model(tmp_path):
    """Noise and a duration that rounds the other way would each make the outputs differ wholly."""
    model = parse(
        """g (float[1, 4, n] x) => (float[1, 4, ?] y) <float ten = {10}, int64[1] zero = {0}, int64[1] time = {2}> {
            h = Conv(x, w1) level = Sigmoid(h) mean = ReduceMean<keepdims = 0>(level) long = Mul(mean, ten)
            whole = Ceil(long) count = Cast<to = 7>(whole) end = Unsqueeze(count, zero) part = Slice(h, zero, end, time)
            hiss = RandomNormalLike(part) noisy = Add(part, hiss) y = Conv(noisy, w2)
        }""",
        w1=weight(4, 4, 1),
        w2=weight(4, 4, 1, seed=1),
    )
    requests = [{"x": noise(1, 4, 10, seed=seed)} for seed in range(40)]
    made = Quantised(tmp_path, model, requests, dims={"n": 12})
    assert made.found["error"] < 0.05
    assert [operands[:2] for operands in made.widths("Conv")] == [(8, 8)] * 2
    assert made.session.run(None, requests[0])[0].shape[2] in (4, 5, 6, 7)


def test_a_sound_is_judged_by_its_spectrum(tmp_path):
    """The product sets the phase of a tone, so the samples differ wholly although the tone does not."""
    model = parse(
        """g (float[1, 8] x, float[1, n] ticks) => (float[1, n] y) {
            phase = MatMul(x, w) angles = Sum(ticks, phase) y = Sin(angles)
        }""",
        w=300 * matrix(8, 1),
    )
    requests = [{"x": noise(1, 8, seed=n), "ticks": np.arange(2048, dtype=np.float32)[None]} for n in range(16)]
    made = Quantised(tmp_path, model, requests, dims={"n": 2048})
    assert made.found["error"] < 0.05 < 0.5 < made.error(requests)


def test_a_cache_is_still_written_in_place(tmp_path):
    model = parse(
        """g (float[1, n, 8] x, float[1, past, 8] old) => (float[1, n, 8] y, float[1, ?, 8] all) {
            new = MatMul(x, w) all = Concat<axis = 1>(old, new) keys = Transpose<perm = [0, 2, 1]>(all)
            scores = MatMul(x, keys) shares = Softmax(scores) y = MatMul(shares, all)
        }""",
        w=matrix(8, 8) / 2,
    )
    steps, cache = [], np.zeros((1, 0, 8), np.float32)
    for seed in range(16):
        steps.append({"x": noise(1, 1, 8, seed=seed), "old": cache})
        cache = run(model, steps[-1])[1]
    made = Quantised(tmp_path, model, steps, 16, dims={"n": 1, "past": 16}, carry={"all": "old"})
    assert made.plan["gears"][0]["masks"]["appends"] == {"all": 1}
    state = made.session.new_state()
    for feeds in steps:
        np.testing.assert_allclose(state.run(["y"], {"x": feeds["x"]})[0], run(model, feeds)[0], atol=0.03)


def test_the_result_is_the_same_each_time(tmp_path):
    def files():
        made = Quantised(tmp_path, encoder(), sentences(6), "auto", dims={"n": 12})
        return {file.name: file.read_bytes() for file in made.path.iterdir()}

    assert files() == files()
