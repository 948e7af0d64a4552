"""The commands that `inspect` and `plan` suggest serve real requests."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.decoders import genai_decoder, generate
from support.models import assert_same, noise, parse, run, saved, session

import graphgear

FRAMES = """g (float[1, 2, n] x, int64[1] count) => (float[1, 2, ?] y) {
    level = ReduceMax<axes = [2]>(x)
    shape = Concat<axis = 0>(leading, count)
    frames = Expand(level, shape)
    y = Conv<pads = [1, 1]>(frames, w)
}"""
PAIR = "g (float[batch, n] a, float[batch, n] b) => (float[batch, ?] y) { y = %s(a, b) }"


def frames_model():
    return parse(FRAMES, 13, leading=[1, 2], w=noise(2, 2, 3))


def strided(dims, channels, *strides, last="Relu(v)"):
    """A row of convolutions."""
    rank, nodes, value = len(strides[0]), [], "x"
    if dims.count(",") == 1:
        nodes, value = ["mono = Unsqueeze(x, one)"], "mono"
    for number, stride in enumerate(strides):
        result = "v" if number == len(strides) - 1 else f"v{number}"
        nodes.append(f"{result} = Conv<strides = {list(stride)}, pads = {[1] * 2 * rank}>({value}, w)")
        value = result
    text = f"g (float[{dims}] x) => (float[{','.join('?' * (rank + 2))}] y) {{ {' '.join(nodes)} y = {last} }}"
    return parse(text, one=[1], w=noise(channels, channels, *[3] * rank) / (3 * channels))


def compile_suggested(cli, *command):
    facts = json.loads(cli(*command, "--json").out)
    words = shlex.split(facts["command"])
    cli(*words[1:], "--require-static")
    return facts, graphgear.Session(words[4])


def save_requests(requests):
    Path("requests").mkdir()
    for number, feeds in enumerate(requests):
        np.savez(f"requests/{number}.npz", **feeds)


@pytest.mark.parametrize(
    ("model", "kind", "shape"),
    [
        (strided("b, n", 1, [5], *[[2]] * 6), "waveform", (1, 80_000)),
        (strided("b, n", 1, [2]), "nothing tells", (1, 50)),
        (strided("b, bins, n", 80, [2]), "spectrogram", (1, 80, 500)),
        (strided("b, 3, h, w", 3, [2, 2], [2, 1], [4, 2], [3, 2]), "line of text", (5, 3, 48, 600)),
        (strided("b, 1, 32, w", 1, [2, 2], [2, 1]), "line of text", (1, 1, 32, 600)),
        (strided("b, c, h, w", 3, [4, 4], [4, 4]), "like a photo", (1, 3, 224, 300)),
        (strided("b, 1, h, w", 1, [4, 4], [4, 4], last="ConvTranspose(v, w)"), "page", (1, 1, 736, 1856)),
    ],
    ids=["waveform", "short stride", "spectrogram", "line", "line of fixed height", "photo", "page"],
)
def test_the_guess_fits_the_strides(cli, model, kind, shape):
    facts, compiled = compile_suggested(cli, "inspect", saved(model, "m.onnx"))
    assert kind in facts["guess"]
    feeds = {"x": noise(*shape)}
    assert_same(compiled.run(None, feeds), run(model, feeds), 1e-4)


@pytest.mark.parametrize(("table", "kind", "length"), [(100, "phonemes", 200), (1000, "tokens", 500)])
def test_the_guess_fits_the_table_and_is_called_one(cli, table, kind, length):
    model = parse("g (int64[b, n] ids) => (float[b, n, 2] y) { y = Gather(table, ids) }", table=noise(table, 2))
    facts, compiled = compile_suggested(cli, "inspect", saved(model, "m.onnx"))
    assert kind in facts["guess"]
    feeds = {"ids": np.arange(length)[None] % table}
    assert_same(compiled.run(None, feeds), run(model, feeds))
    assert "a guess" in cli("inspect", "m.onnx").out
    np.savez("in.npz", **feeds)
    assert "guess" not in cli("inspect", "m.onnx", "--requests", "in.npz").out


@pytest.mark.dynamic("Expand", "Conv")
@pytest.mark.parametrize("command", [["inspect"], ["plan", "--model"]])
def test_requests_give_gears_and_inner_gears_with_room_above(cli, command):
    def request(length, count):
        return {"x": noise(1, 2, length), "count": np.array([count])}

    save_requests(request(length, 9 * length) for length in (70, 75, 90, 130, 200))
    _, compiled = compile_suggested(cli, *command, saved(frames_model(), "m.onnx"), "--requests", "requests")
    assert [gear["x"][2] for gear in compiled.gears] == [90, 130, 200, 256]
    for feeds in request(70, 630), request(250, 2250):
        assert_same(compiled.run(None, feeds), run(frames_model(), feeds), 1e-5)
    assert "guess" not in cli(*command, "m.onnx", "--requests", "requests").out


@pytest.mark.dynamic("Expand", "Conv")
def test_python_chooses_from_feeds(tmp_path):
    requests = ({"x": noise(1, 2, length), "count": np.array([3 * length])} for length in (7, 33))
    choice = graphgear.gears_for_requests(saved(frames_model(), tmp_path / "m.onnx"), requests, 2)
    assert (choice.gears, choice.inner_gears) == ([{"n": 33}, {"n": 44}], {"frames:2": [99, 128]})


def test_room_may_pass_a_table_of_positions(cli):
    text = """g (float[1, n] x) => (float[1, n] y) {
        n = Shape<start = 1>(x)  first = Slice(positions, zero, n)  y = Add(x, first) }"""
    model = parse(text, positions=noise(32), zero=[0])
    save_requests({"x": noise(1, length)} for length in (9, 30))
    facts, compiled = compile_suggested(cli, "inspect", saved(model, "m.onnx"), "--requests", "requests")
    assert facts["mask_refusal"] is None
    feeds = {"x": noise(1, 32)}
    assert_same(compiled.run(None, feeds), run(model, feeds))


def test_requests_show_that_one_name_stands_for_two_sizes(cli):
    model, feeds = parse(PAIR % "Concat<axis = 1>"), {"a": noise(1, 5), "b": noise(1, 9)}
    save_requests([feeds])
    _, compiled = compile_suggested(cli, "inspect", saved(model, "m.onnx"), "--requests", "requests")
    assert_same(compiled.run(None, feeds), run(model, feeds))


def test_the_steps_of_a_decoder_give_a_command_that_generates(cli):
    model, steps = genai_decoder(), []

    class Recorder:
        def __getattr__(self, name):
            return getattr(original, name)

        def run(self, names, feeds):
            steps.append(dict(feeds))
            return original.run(names, feeds)

    original = session(model)
    wanted = list(generate(Recorder(), [9, 1, 1]))
    save_requests(steps)
    facts, compiled = compile_suggested(cli, "inspect", saved(model, "m.onnx"), "--requests", "requests")
    assert "--carry" in facts["command"]
    assert "--causal sequence_length" in facts["command"]
    for got, step in zip(generate(compiled, [9, 1, 1]), wanted, strict=True):
        assert_same(got, step, 1e-3)


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"a": noise(1, 4)}, 'request 2 lacks the input "b"'),
        ({"arr_0": noise(1, 4)}, 'request 2 has "arr_0", which is no input'),
        ({"a": noise(4), "b": noise(1, 4)}, 'request 2 has the shape [4] for "a"'),
        ({"a": noise(1, 5), "b": noise(1, 4)}, "cannot run at the shapes of request 2"),
    ],
)
def test_a_request_that_does_not_fit_is_named(cli, feeds, cause):
    save_requests([{"a": noise(1, 3), "b": noise(1, 3)}, feeds])
    for command in ["inspect"], ["plan", "--model"]:
        assert cause in cli(*command, saved(parse(PAIR % "Add"), "m.onnx"), "--requests", "requests", code=2).err


@pytest.mark.parametrize("arguments", [[], ["--requests", "in.npz"], ["t.csv", "--requests", "in.npz"]])
def test_plan_needs_traffic_or_a_model_with_requests(cli, arguments):
    assert "either a traffic file" in cli("plan", *arguments, code=2).err


@pytest.mark.dynamic("Expand", "Conv")
@pytest.mark.parametrize("name", ["two\nlines", '"quoted', " a=b:0"])
def test_a_suggested_inner_name_is_found_whatever_it_holds(cli, name):
    model = frames_model()
    model.graph.node[2].output[0] = model.graph.node[3].input[0] = name
    command = cli("inspect", saved(model, "m.onnx")).out.splitlines()[-1]
    assert "--inner-dim" in command
    cli(*shlex.split(command)[1:], "--require-static")


@pytest.mark.public
@pytest.mark.dynamic
def test_a_model_that_masks_leave_dynamic_gets_the_sizes_of_its_requests(cli, public):
    feeds = {"input": noise(1, 576), "state": noise(2, 1, 128), "sr": np.array(16000)}
    np.savez("in.npz", **feeds)
    facts = json.loads(cli("inspect", public("silero_vad"), "--requests", "in.npz", "--json").out)
    assert "--inner-dim" not in facts["command"]
    cli(*shlex.split(facts["command"])[1:])
    assert [gear["input"] for gear in graphgear.Session("silero_vad.gears").gears] == [(1, 576)]
    cli("run", "silero_vad.gears", "in.npz")
