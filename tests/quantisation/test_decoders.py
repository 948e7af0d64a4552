"""Language models: massive activations, tied embeddings, caches and logits."""

import numpy as np
import onnx
import pytest
from support.models import noise, parse, run, session
from support.quantising import Quantised, matrix

import graphgear
from graphgear.quantisation import bench

VOCABULARY, WIDTH, LAYERS = 300, 16, 2
TABLE = noise(VOCABULARY, WIDTH) * np.float32([0] + [1] * (WIDTH - 1))
TABLE[0, 0] = 40
EMPTY = {f"old_{part}{n}": np.zeros((1, 0, WIDTH), np.float32) for n in range(LAYERS) for part in "kv"}


def decoder(head=TABLE.T):
    """Token 0 starts each text. One of its channels is massive in the residual stream."""
    weights, layers = {"table": TABLE, "head": head.copy()}, []

    def norm(x, y):
        return f"""{y}_2 = Pow({x}, two) {y}_m = ReduceMean({y}_2, axis) {y}_r = Sqrt({y}_m) {y} = Div({x}, {y}_r)"""

    for n in range(LAYERS):
        for seed, name in enumerate(("q", "k", "v", "up", "down")):
            weights[f"w_{name}{n}"] = matrix(WIDTH, WIDTH, seed=10 * n + seed)
        layers.append(f"""{norm(f"x{n}", f"a{n}")}
            q{n} = MatMul(a{n}, w_q{n}) k{n} = MatMul(a{n}, w_k{n}) v{n} = MatMul(a{n}, w_v{n})
            new_k{n} = Concat<axis = 1>(old_k{n}, k{n}) new_v{n} = Concat<axis = 1>(old_v{n}, v{n})
            turned{n} = Transpose<perm = [0, 2, 1]>(new_k{n}) keys{n} = Mul(turned{n}, quarter)
            scores{n} = MatMul(q{n}, keys{n}) shares{n} = Softmax(scores{n}) mixed{n} = MatMul(shares{n}, new_v{n})
            y{n} = Add(x{n}, mixed{n}) {norm(f"y{n}", f"b{n}")}
            up{n} = MatMul(b{n}, w_up{n}) h{n} = Relu(up{n}) down{n} = MatMul(h{n}, w_down{n})
            x{n + 1} = Add(y{n}, down{n})""")
    weights["x_gain"] = np.float32([500] + [1] * (WIDTH - 1))
    olds = ", ".join(f"float[1, past, {WIDTH}] {name}" for name in EMPTY)
    news = ", ".join(f"float[1, ?, {WIDTH}] {name.replace('old', 'new')}" for name in EMPTY)
    return parse(
        f"""g (int64[1, 1] ids, {olds}) => (float[1, 1, {VOCABULARY}] logits, {news})
        <float two = {{2}}, float quarter = {{0.25}}, int64[1] axis = {{-1}}> {{
            rows = Gather(table, ids) x0 = Mul(rows, x_gain)
            {" ".join(layers)} {norm(f"x{LAYERS}", "last")} logits = MatMul(last, head)
        }}""",
        **weights,
    )


def steps(model, seed, count):
    """The request and the float model's logits for each token of a text."""
    original, cache = session(model), EMPTY
    for token in [0, *np.random.default_rng(seed).integers(1, VOCABULARY, count - 1)]:
        feeds = {"ids": np.int64([[token]]), **cache}
        logits, *grown = original.run(None, feeds)
        cache = dict(zip(EMPTY, grown))
        yield feeds, logits


def quantised(folder, model, bits, texts=1, **options):
    requests = [feeds for seed in range(texts) for feeds, _ in steps(model, seed, 16)]
    return Quantised(folder, model, requests, bits, dims={"past": 16}, carry={"new_*": "old_*"}, **options)


def probabilities(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_state_keeps_its_cache_in_place_and_its_answers_despite_a_massive_channel(tmp_path, monkeypatch, in_batches):
    if in_batches:  # As if the model were large.
        monkeypatch.setattr(bench, "_WORK_OF_A_SWEEP", 0)
        monkeypatch.setattr(bench, "_MOST_SWEPT_ALONE", 1)
    model = decoder()
    made = quantised(tmp_path, model, "auto", texts=8)
    (program,) = made.compiled.programs
    assert made.plan["gears"][0]["masks"]["appends"].keys() == {name.replace("old", "new") for name in EMPTY}
    assert all("Concat" not in {node.kind for node in each.users} for each in program.main.parameters)
    assert 8 in {layer["bits"] for layer in made.found["layers"]}
    state, distances = made.session.new_state(), []
    for feeds, wanted in steps(model, 9, 16):
        (got,) = state.run(["logits"], {"ids": feeds["ids"]})
        distances.append(abs(probabilities(got) - probabilities(wanted)).sum() / 2)
    assert made.found["error"] < 0.05  # It is 0.4 with the residual stream in 16 bits.
    assert np.mean(distances) < 0.1


@pytest.mark.parametrize(("head", "copies"), [(TABLE.T, 1), (TABLE.T + np.float32(1e-3), 2)], ids=["tied", "nearly"])
def test_a_tied_embedding_that_was_exported_twice_is_stored_once(tmp_path, head, copies):
    made = quantised(tmp_path, decoder(head), 16, fold_limit=1024)
    graphs = [onnx.load(made.path / block["file"], load_external_data=False).graph for block in made.plan["blocks"]]
    tables = [each for graph in graphs for each in graph.initializer if np.prod(each.dims) == TABLE.size]
    assert [each.data_type for each in tables] == [onnx.TensorProto.INT8] * copies


@pytest.mark.parametrize(("columns", "has_logits"), [(VOCABULARY, True), (VOCABULARY - 1, False)])
def test_a_shift_of_all_logits_does_not_hide_their_error(tmp_path, columns, has_logits):
    def error(shift):
        nodes = "x = Gather(table, ids) product = MatMul(x, head) y = Add(product, shift)"
        weights = {"table": noise(VOCABULARY, WIDTH), "head": noise(WIDTH, columns, seed=1), "shift": np.float32(shift)}
        model = parse(f"g (int64[n] ids) => (float[n, {columns}] y) {{ {nodes} }}", **weights)
        requests = [{"ids": np.arange(first, first + 8)} for first in range(0, 32, 8)]
        return Quantised(tmp_path, model, requests, 16, dims={"n": 8}).found["error"]

    assert (error(100) > 0.8 * error(1)) == has_logits


def test_fused_attention_stays_in_float_between_layers_in_integers(tmp_path):
    cache = f"float[1, 2, past, {WIDTH // 2}]"
    model = parse(
        f"""g (float[1, 1, {WIDTH}] x, {cache} old_k, {cache} old_v)
        => (float[1, 1, {WIDTH}] y, float[1, 2, ?, ?] new_k, float[1, 2, ?, ?] new_v) {{
            q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
            mixed, new_k, new_v = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v, "", old_k, old_v)
            y = MatMul(mixed, wo)
        }}""",
        23,
        **{name: matrix(WIDTH, WIDTH, seed=seed) for seed, name in enumerate(("wq", "wk", "wv", "wo"))},
    )
    requests, caches = [], [np.zeros((1, 2, 0, WIDTH // 2), np.float32)] * 2
    for seed in range(8):
        requests.append({"x": noise(1, 1, WIDTH, seed=seed), "old_k": caches[0], "old_v": caches[1]})
        _, *caches = run(model, requests[-1])
    with pytest.warns(graphgear.GraphgearWarning, match="Attention has no form in integers"):
        made = Quantised(tmp_path, model, requests, 16, dims={"past": 8}, carry={"new_*": "old_*"})
    assert [layer["bits"] for layer in made.found["layers"]] == [16, 16, 16, 32, 16]
    state = made.session.new_state()
    for feeds in requests:
        np.testing.assert_allclose(state.run(["y"], {"x": feeds["x"]})[0], run(model, feeds)[0], atol=0.05)
