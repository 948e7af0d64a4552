import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support.models import assert_same, noise, operators, parse, run, session

import graphgear

MODEL = parse(
    "g (float[rows,512] x) => (float[rows,512] y, float[rows,512] z) { y = MatMul(x, w) z = Neg(x) }", w=noise(512, 512)
)


@pytest.fixture
def bundle(tmp_path):
    graphgear.compile(MODEL, dims={"rows": [2, 4]}, on_miss="pad").save(tmp_path / "out")
    return tmp_path / "out"


def request(rows, seed=0):
    return {"x": noise(rows, 512, seed=seed)}


def stream_threads():
    return [thread for thread in threading.enumerate() if thread.name == "graphgear-stream"]


def test_it_stands_in_for_an_inference_session(bundle):
    ours, theirs = graphgear.Session(bundle), ort.InferenceSession(MODEL.SerializeToString())
    for method in ("get_inputs", "get_outputs"):
        described = [[(port.name, port.type, port.shape) for port in getattr(s, method)()] for s in (ours, theirs)]
        assert described[0] == described[1]
    assert ours.get_providers() == ["CPUExecutionProvider"]
    assert_same(ours.run(["z", "y"], request(2)), theirs.run(["z", "y"], request(2)), 1e-4)


@pytest.mark.parametrize(
    ("outputs", "feeds", "message"),
    [
        (None, {}, '"x" is missing'),
        (None, {"x": noise(2, 512), "w": 1}, '"w" is unknown'),
        (None, {"x": np.zeros((2, 512))}, "float64, not float32"),
        (None, {"x": noise(512)}, "no gear takes"),
        (["w"], request(2), 'no output "w"'),
    ],
)
def test_a_bad_request_is_named(bundle, outputs, feeds, message):
    with pytest.raises(graphgear.RunError, match=message):
        graphgear.Session(bundle).run(outputs, feeds)


def test_the_callers_options_and_providers_reach_onnxruntime(bundle, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "seen.onnx")
    session = graphgear.Session(bundle, options, [("CPUExecutionProvider", {})])
    assert_same(session.run(None, request(2)), run(MODEL, request(2)), 1e-4)
    assert operators(tmp_path / "seen.onnx")["Neg"] == 2
    assert options.enable_mem_pattern


@pytest.mark.parametrize("name", ["out", "out.onnx"])
def test_it_gives_the_models_metadata(tmp_path, name):
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.producer_name, model.doc_string, model.graph.doc_string, model.model_version = "lab", "about", "inner", 300
    onnx.helper.set_model_props(model, {"labels": "cat,dog", "empty": ""})
    graphgear.compile(model, dims={"rows": [1, 2]}).save(tmp_path / name)
    ours, theirs = graphgear.Session(tmp_path / name).get_modelmeta(), session(model).get_modelmeta()
    assert vars(ours) == {field: getattr(theirs, field) for field in vars(ours)}


def test_run_is_safe_from_several_threads(bundle):
    session, requests = graphgear.Session(bundle), [request(1 + seed % 4, seed) for seed in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feeds: session.run(["z"], feeds), requests))
    assert_same(results, [[-feeds["x"]] for feeds in requests])
    assert (session.counts.hits.total(), session.counts.padded.total()) == (32, 32)


def test_counts_become_a_traffic_file(bundle, tmp_path):
    session = graphgear.Session(bundle)
    for rows in (2, 2, 3, 9):
        session.run(None, request(rows))
    with pytest.raises(graphgear.NoGearError):
        session.run(None, request(0))
    assert session.counts == ({((2, 512),): 2}, {((3, 512),): 1, ((9, 512),): 1}, {((0, 512),): 1})
    session.write_traffic(tmp_path / "traffic.csv")
    assert (tmp_path / "traffic.csv").read_text() == "rows,count\n0,1\n2,2\n3,1\n9,1\n"
    assert graphgear.choose_gears(tmp_path / "traffic.csv", 2).gears == [{"rows": 3}, {"rows": 9}]


def test_a_stream_keeps_its_order_even_if_the_iterator_reuses_its_buffer(bundle):
    def requests():
        buffer = noise(2, 512)
        for number in range(20):
            buffer[:] = number
            yield {"x": buffer}

    assert [z[0, 0] for _, z in graphgear.Session(bundle).stream(requests())] == [-n for n in range(20)]


def test_a_stream_passes_on_the_iterators_exception_in_its_turn(bundle):
    def requests():
        yield request(2)
        raise KeyError("camera")

    stream = graphgear.Session(bundle).stream(requests())
    assert_same(next(stream), run(MODEL, request(2)), 1e-4)
    with pytest.raises(KeyError, match="camera"):
        next(stream)


def test_a_stream_reads_ahead_within_its_bound_and_stops_when_abandoned(bundle):
    read, is_full = [], threading.Event()

    def requests():
        for number in itertools.count():
            read.append(number)
            if number == 3:
                is_full.set()
            yield request(2)

    stream = graphgear.Session(bundle).stream(requests(), prefetch=3)
    next(stream)
    assert is_full.wait(30)
    (reader,) = stream_threads()
    stream.close()
    reader.join(30)
    assert not stream_threads()
    assert read == [0, 1, 2, 3]


def test_a_result_may_be_written_to(tmp_path):
    model = parse("g (float[N] x) => (float[2] k, float[N] y) { k = Identity(w) y = Identity(x) }", w=noise(2))
    graphgear.compile(model, dims={"N": 2}).save(tmp_path / "out")
    session, feeds = graphgear.Session(tmp_path / "out"), {"x": noise(2)}
    for result in session.run(None, feeds):
        result[:] = 0
    assert_same(session.run(None, feeds), [noise(2), noise(2)])


def test_a_bundle_that_is_replaced_under_a_session_is_never_mixed_with_it(bundle):
    session = graphgear.Session(bundle)
    other = onnx.ModelProto.FromString(MODEL.SerializeToString())
    other.graph.node[1].op_type = "Abs"
    graphgear.compile(other, dims={"rows": [2, 4]}).save(bundle)
    with pytest.raises(graphgear.BundleError, match="was replaced"):
        session.run(None, request(2))


def test_a_bundle_whose_files_are_symlinks_runs(bundle, tmp_path):
    """As in the Hugging Face cache."""
    (tmp_path / "links").mkdir()
    for file in bundle.iterdir():
        (tmp_path / "links" / file.name).symlink_to(file)
    assert_same(graphgear.Session(tmp_path / "links").run(None, request(2)), run(MODEL, request(2)), 1e-4)


def test_loading_prints_nothing(bundle, capfd):
    graphgear.Session(bundle).warm_up()
    assert capfd.readouterr() == ("", "")


def test_serving_never_imports_onnx(bundle):
    script = f"""if True:
        import sys, numpy, graphgear
        graphgear.Session({str(bundle)!r}).run(None, {{"x": numpy.zeros((3, 512), "float32")}})
        assert "onnx" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)
