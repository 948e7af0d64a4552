"""What each step of the quantiser gains, on requests that it has not seen."""

import numpy as np
import pytest
from support.models import noise, operators, parse
from support.quantising import Quantised, convolutions, encoder, images, matrix, sentences, weight

import graphgear

WIDTHS = {"w": [8, 12]}
LENGTHS = {"n": 12}
HARD_SWISH = "up = Add(c, three) ramp = Clip(up, zero, six) product = Mul(c, ramp) a = Div(product, six)"


@pytest.mark.parametrize("activation", ["Relu(c)", HARD_SWISH, "gate = Sigmoid(c) a = Mul(c, gate)"])
def test_a_loud_channel_does_not_drown_the_others(tmp_path, activation):
    made = Quantised(tmp_path, convolutions(activation), images(), dims=WIDTHS)
    assert made.error(images(first=50)) < 0.06
    assert "equalisation" in made.found["steps"]
    assert {operands[:2] for operands in made.widths("Conv")} == {(8, 8)}
    assert made.found["multiply_adds_in_8_bits"] == 1


def test_even_channels_get_no_extra_nodes(tmp_path):
    made = Quantised(tmp_path, convolutions(HARD_SWISH, loudness=1), images(), dims={"w": 8}, on_miss="error")
    assert set(operators(made.path)) == {"Conv", "HardSwish", "Relu", "QuantizeLinear", "DequantizeLinear"}


def test_a_near_miss_of_an_activation_is_not_fused(tmp_path):
    model = convolutions(HARD_SWISH.replace("Div(product, six)", "Div(product, three)"), loudness=1)
    made = Quantised(tmp_path, model, images(), 16, dims={"w": 12})
    assert "HardSwish" not in operators(made.path)
    assert made.error(images(first=50)) < 0.02


@pytest.mark.parametrize(("bits", "most"), [(8, 0.07), (16, 0.025)])
def test_an_encoder_is_whole_in_integers(tmp_path, bits, most):
    made = Quantised(tmp_path, encoder(), sentences(), bits, dims=LENGTHS)
    assert made.error(sentences(first=50)) < most
    assert sorted(made.widths("MatMul")) == sorted([(bits, 8)] * 5 + [(bits, bits)] * 2)
    assert made.widths("LayerNormalization")[0][0] == 16
    assert made.widths("Gelu")[0][0] in (8, 16)
    assert made.found["weight_bytes_after"] < 0.4 * made.found["weight_bytes_before"]


@pytest.mark.parametrize(
    ("masking", "lowest"),
    [
        ("bias = Mul(padding, lowest) masked = Add(scores, bias)", -3.4e38),
        ("masked = Where(is_real, scores, lowest)", -np.inf),
        ("bias = Mul(padding, lowest) raw = Add(scores, bias) cold = Div(raw, two) masked = Div(cold, two)", -1e4),
    ],
)
@pytest.mark.parametrize("pads", [0, 3])
def test_the_models_own_mask_works_whether_or_not_the_requests_show_it(tmp_path, masking, lowest, pads):
    made = Quantised(tmp_path, encoder(masking, lowest), sentences(8, pads=pads), 16, dims=LENGTHS, target="qnn")
    assert made.error(sentences(first=50, pads=3)) < 0.025
    assert made.widths("Softmax") == [(16,)]


def test_a_mask_on_an_output_stays_huge(tmp_path):
    model = parse(
        """g (float[n, 8] x, int64[n, 8] banned) => (float[n, 8] y) <float lowest = {-1e9}> {
            logits = MatMul(x, w) flags = Cast<to = 1>(banned) bias = Mul(flags, lowest) y = Add(logits, bias)
        }""",
        w=matrix(8, 8),
    )
    requests = [{"x": noise(4, 8, seed=seed), "banned": np.zeros((4, 8), np.int64)} for seed in range(8)]
    made = Quantised(tmp_path, model, requests, dims={"n": 4})
    (y,) = made.session.run(None, requests[0] | {"banned": np.eye(4, 8, dtype=np.int64)})
    assert (np.diag(y) < -1e8).all()


def test_biases_make_up_for_the_rounding_of_weights(tmp_path):
    """The weights beside a large one all round to 0, and the operand is far from 0."""
    kernel = np.float32([[127, *[0.45] * 31]] * 4).reshape(4, 32, 1)
    model = parse("g (float[1, 32, n] x) => (float[1, 4, n] y) { y = Conv(x, w) }", w=kernel)
    requests = [{"x": noise(1, 32, 6, seed=seed) / 20 + np.float32([[0]] + [[1]] * 31)} for seed in range(16)]
    made = Quantised(tmp_path, model, requests[:8], 16, dims={"n": 6})
    assert made.found["steps"] == ["bias correction"]
    assert made.error(requests[8:]) < 0.02


def test_an_outlier_that_does_not_matter_is_clipped(tmp_path):
    model = parse("g (float[n, 4] x) => (float[n, 1] y) { h = MatMul(x, w) y = Erf(h) }", w=np.ones((4, 1), np.float32))
    requests = [{"x": noise(400_000, 4, seed=seed)} for seed in range(4)]
    for feeds in requests:
        feeds["x"][0, 0] = 30
    made = Quantised(tmp_path, model, requests, dims={"n": 8})
    assert "clipping" in made.found["steps"]


def two_paths():
    """The small product's operand has an outlier in its own position, which no channel's factor can take."""
    return parse(
        """g (float[n, 32] x, float[n, 4] z) => (float[n, 4] y) {
            [easy] a = MatMul(x, w1) [hard] b = MatMul(z, w2) y = Add(a, b)
        }""",
        w1=matrix(32, 4),
        w2=matrix(4, 4, seed=1) * np.float32([[0], [1], [1], [1]]),
    )


def pairs(count=16, first=0):
    loud = np.float32([100, 1, 1, 1])
    return [{"x": noise(8, 32, seed=n), "z": noise(8, 4, seed=n + 99) * loud} for n in range(first, first + count)]


def widths_by_name(made):
    return {layer["name"]: layer["bits"] for layer in made.found["layers"]}


@pytest.mark.parametrize(("goal", "easy", "hard"), [(None, 8, 16), (0.05, 8, 16), (0.6, 8, 8)])
def test_auto_widens_only_what_the_goal_needs(tmp_path, goal, easy, hard):
    made = Quantised(tmp_path, two_paths(), pairs(), "auto", goal, dims={"n": 8})
    assert widths_by_name(made) == {"easy": easy, "hard": hard}
    assert made.error(pairs(first=50)) < (goal or 0.05)


def test_a_goal_out_of_reach_gets_the_widest_model_and_a_warning(tmp_path):
    with pytest.warns(graphgear.GraphgearWarning, match="the goal of 1e-05 is missed"):
        made = Quantised(tmp_path, two_paths(), pairs(), "auto", 1e-5, dims={"n": 8})
    assert widths_by_name(made) == {"easy": 16, "hard": 16}


def test_auto_follows_a_score_of_the_users(tmp_path):
    def close_share(wanted, got):
        return np.mean(np.abs(wanted["y"] - got["y"]) < 0.2)

    made = Quantised(tmp_path, two_paths(), pairs(), "auto", 0.9, close_share, dims={"n": 8})
    assert widths_by_name(made) == {"easy": 8, "hard": 16}
    assert made.found["goal"] == 0.9 <= made.found["score"] <= 1


def test_the_findings_say_where_the_error_arises(tmp_path):
    made = Quantised(tmp_path, two_paths(), pairs(), dims={"n": 8})
    easy, hard = made.found["layers"]
    assert (easy["operator"], easy["multiply_adds"], hard["multiply_adds"]) == ("MatMul", 8 * 32 * 4, 8 * 4 * 4)
    assert hard["error"] > 5 * easy["error"] > 0
    assert (made.found["calibration_requests"], made.found["held_out_requests"]) == (12, 4)
    assert made.found["error"] == pytest.approx(made.error(pairs(first=50)), rel=0.4)


def test_a_broken_result_fails_the_compile(tmp_path):
    requests = [feeds | {"x": 0 * feeds["x"], "z": feeds["z"] * np.float32([99, 1, 1, 1])} for feeds in pairs()]
    with pytest.raises(graphgear.QuantisationError, match=r'(?s)breaks the model.*MatMul "hard".*--quantise 16'):
        Quantised(tmp_path, two_paths(), requests, dims={"n": 8})


def test_a_stream_that_16_bits_cannot_span_stays_in_float(tmp_path):
    model = parse(
        """g (float[n, 8] x, float[n, 8] stream) => (float[n, 8] y) {
            update = MatMul(x, w) sum = Add(stream, update) y = Erf(sum)
        }""",
        w=matrix(8, 8),
    )
    requests = [{"x": noise(6, 8, seed=seed), "stream": noise(6, 8, seed=seed + 50)} for seed in range(8)]
    for feeds in requests:
        feeds["stream"][0, 0] = 5e4
    made = Quantised(tmp_path, model, requests, 16, dims={"n": 6})
    assert made.widths("Add") == [(None, 16)]
    assert made.error(requests) < 0.02


def test_a_bias_fits_although_its_channel_is_all_but_dead(tmp_path):
    kernel = weight(4, 3, 1, 1) * np.float32([1e-9, 1, 1, 1]).reshape(4, 1, 1, 1)
    model = parse(
        "g (float[1, 3, 6, w] x) => (float[1, 4, 6, w] y) { y = Conv(x, k, b) }", k=kernel, b=np.float32([3, 0, 0, 0])
    )
    assert Quantised(tmp_path, model, images(), 16, dims={"w": 12}).error(images(first=50)) < 0.01


def test_steps_are_chosen_well_even_if_every_request_is_a_sure_case(tmp_path):
    """The probabilities are all 0 or 1 with or without the step, which shows only in the scores."""
    gains = np.float32([60, 1, 1, 1, 1, 1, 1, 1])
    model = parse(
        """g (float[n, 8] x) => (float[n, 4] y) {
            h = MatMul(x, up) r = Relu(h) scores = MatMul(r, down) sure = Add(scores, prior) y = Softmax(sure)
        }""",
        up=matrix(8, 8) * gains,
        down=matrix(8, 4, seed=1) / gains[:, None],
        prior=np.float32([40, 0, 0, 0]),
    )
    made = Quantised(tmp_path, model, [{"x": noise(6, 8, seed=seed)} for seed in range(12)], dims={"n": 6})
    assert made.found["error"] < 1e-4
    assert "equalisation" in made.found["steps"]


@pytest.mark.parametrize(("mark", "is_loud_token_counted"), [(0, False), (1, True)])
def test_tokens_that_the_request_masks_are_not_measured(tmp_path, mark, is_loud_token_counted):
    """The padding token is so loud that it would hide the error of all others."""
    model = parse(
        """g (int64[1, n] ids, int64[1, n] attention_mask) => (float[1, n, 8] y) {
            x = Gather(table, ids) y = MatMul(x, w)
        }""",
        table=noise(20, 8) * np.float32([[20]] + [[1]] * 19),
        w=matrix(8, 8),
    )
    requests = [
        {"ids": np.int64([[first, first + 1, first + 2, 0]]), "attention_mask": np.int64([[1, 1, 1, mark]])}
        for first in range(1, 17)
    ]
    made = Quantised(tmp_path, model, requests, dims={"n": 4})
    assert (made.found["error"] < 2 * made.error(requests)) == is_loud_token_counted
