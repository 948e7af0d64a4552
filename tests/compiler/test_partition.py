"""A bundle is read back as a partition, cut again, and written: it must answer as before."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.blocks import unsized_values
from support.models import assert_same, noise, operators, parse, run

import graphgear
from graphgear.compiler.emit.bundle import write_bundle
from graphgear.compiler.partition.placement import Placer
from graphgear.compiler.partition.reader import read_partition
from graphgear.compiler.partition.recut import recut
from graphgear.core.tensor import FileSlice
from graphgear.errors import InvariantError
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.node_rewrites import rewrite_nodes
from graphgear.passes.specialiser.knowledge import FoldOptions, Knowledge
from graphgear.toolchains.plain_blocks import write_plain_bundle

STORED = Path(__file__).parents[1] / "trust"
CHAIN = """
    g (float[n, 64] x) => (float[n, 64] y, float[n, 64] z) {
        product = MatMul(x, w)
        squashed = Tanh(product)
        again = MatMul(squashed, w)
        y = Add(again, product)
        z = Abs(x)
    }"""
LOOP_AND_BRANCH = """
    g (float[n, 64] x, int64 trips) => (float[n, 64] y) {
        looped, scale = Loop(trips, , x, start)<body = body (int64 i, bool go, float[n, 64] h, float[64] s)
            => (bool more, float[n, 64] next, float[64] halved) {
            more = Identity(go)
            product = MatMul(h, w)
            squashed = Tanh(product)
            again = MatMul(squashed, w)
            summed = Add(again, product)
            next = Mul(summed, s)
            halved = Mul(s, start)
        }>
        total = ReduceSum<keepdims=0>(x)
        is_positive = Greater(total, zero)
        y = If(is_positive)<
            then_branch = t () => (float[n, 64] a) { turned = MatMul(looped, w) a = Tanh(turned) },
            else_branch = e () => (float[n, 64] b) { b = Neg(looped) }>
    }"""
WEIGHT = noise(64, 64) / 8


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chain():
    return parse(CHAIN, w=WEIGHT)


def loop_and_branch():
    return parse(LOOP_AND_BRANCH, w=WEIGHT, start=np.linspace(0.5, 1, 64, dtype=np.float32), zero=np.float32(0))


def partition_of(model, **options):
    graphgear.compile(model, **options).save("in.gears")
    return read_partition(Path("in.gears"))


def placer(*on_host):
    return Placer(None, with_host_blocks=True, on_host=set(on_host))


def with_all_on_host(partition, kind):
    for number, block in enumerate(partition.blocks):
        if nodes := block.program.main.find(kind):
            partition = recut(partition, number, placer(*nodes))
    return partition


def rewritten(block, rewrite):
    copy = graphgear.ir.clone(block.program)
    rewrite_nodes(copy.main, [rewrite], Knowledge(copy.opsets, FoldOptions()), lambda node: True)
    remove_dead_code(copy)
    return copy


def assert_answers_as(model, partition, requests):
    """As a bundle, and as the plain blocks from which a build is made."""
    bundle, plain = Path("out.gears"), Path("plain")
    write_bundle(bundle, partition)
    plain.mkdir()
    write_plain_bundle(partition, plain, lambda *_: None)
    for folder in bundle, plain:
        assert not unsized_values(folder)
        session = graphgear.Session(folder)
        for request in requests:
            assert_same(session.run(None, request), run(model, request), 1e-4)


def places_of(kind):
    """For each block of the written bundle that holds the operator, whether it is the host's."""
    blocks = json.loads(Path("out.gears/plan.json").read_text())["blocks"]
    return [block.get("host", False) for block in blocks if kind in block["operators"]]


@pytest.mark.parametrize("on_miss", ["error", "mask", "dynamic"])
def test_a_bundle_that_is_read_and_written_has_the_same_plan_and_weights(on_miss):
    partition = partition_of(loop_and_branch(), dims={"n": [2, 4]}, on_miss=on_miss)
    write_bundle(Path("out.gears"), partition)
    plans = [json.loads(Path(folder, "plan.json").read_text()) for folder in ("in.gears", "out.gears")]
    assert len({plan.pop("checksums")["weights.bin"] for plan in plans}) == 1
    assert plans[0] == plans[1]


def test_the_weights_stay_in_their_file():
    (product, _) = partition_of(chain(), dims={"n": 2}).blocks[0].program.main.find("MatMul")
    assert isinstance(product.inputs[1].tensor.data, FileSlice)


def test_a_node_moves_to_the_host_and_other_blocks_stay():
    before = partition_of(chain(), dims={"n": [2, 4]})
    after = recut(before, 0, placer(*before.blocks[0].program.main.find("Tanh")))
    assert [block.on_host for block in after.blocks] == [False, False, True, False]
    assert after.blocks[1] is before.blocks[1]
    assert len(before.blocks) == 2
    assert_answers_as(chain(), after, [{"x": noise(n, 64)} for n in (2, 4)])


@pytest.mark.parametrize("kind", ["Tanh", "MatMul"])
@pytest.mark.parametrize(("on_miss", "rows"), [("error", [2, 4]), ("mask", [1, 2, 3])])
def test_nodes_in_the_loops_and_branches_of_several_gears_move_to_the_host(kind, on_miss, rows):
    partition = with_all_on_host(partition_of(loop_and_branch(), dims={"n": [2, 4]}, on_miss=on_miss), kind)
    requests = [
        {"x": sign * np.abs(noise(n, 64)), "trips": np.array(trips)}
        for n in rows
        for sign, trips in [(1, 0), (1, 3), (-1, 2)]
    ]
    assert_answers_as(loop_and_branch(), partition, requests)
    assert set(places_of(kind)) == {True}
    assert set(places_of("Neg")) == {False}


def test_a_rewritten_block_takes_the_place_of_the_old():
    def tanh_by_sigmoid(b, node):
        return b.Sub(b.Mul(b.Sigmoid(b.Mul(node.inputs[0], 2.0)), 2.0), 1.0) if node.kind == "Tanh" else None

    partition = partition_of(chain(), dims={"n": 2})
    program = rewritten(partition.blocks[0], tanh_by_sigmoid)
    after = recut(partition, 0, placer(*program.main.find("Sigmoid")), program)
    assert_answers_as(chain(), after, [{"x": noise(2, 64)}])
    assert places_of("Sigmoid") == [True]
    assert "Tanh" not in operators(Path("out.gears"))


def test_outputs_that_no_node_makes_are_passed_on():
    text = "g (float[n, 4] x) => (a, b, same, fixed) { a = Tanh(x) b = Tanh(x) same = Identity(x) fixed = Neg(w) }"
    model = parse(text, w=noise(4))
    partition = partition_of(model, dims={"n": 2})
    program = rewritten(partition.blocks[0], lambda b, node: node.inputs[0] if node.kind == "Identity" else None)
    assert program.main.node_count == 1
    assert_answers_as(model, recut(partition, 0, placer(), program), [{"x": noise(2, 4)}])


def test_a_rewrite_may_not_change_the_ports():
    partition = partition_of(chain(), dims={"n": [2, 4]})
    with pytest.raises(InvariantError, match="ports of block 0"):
        recut(partition, 0, placer(), partition.blocks[1].program)


def test_the_sections_of_a_stored_bundle_are_cut_again():
    stored = STORED / "format-2/inner/bundle"
    partition = read_partition(stored)
    write_bundle(Path("out.gears"), after := with_all_on_host(partition, "Mul"))
    assert len(after.blocks) > len(partition.blocks)
    for count in 1, 3, 8:
        request = {"x": np.float32([3, 1, 3]), "count": np.array([count])}
        assert_same(graphgear.Session("out.gears").run(None, request), graphgear.Session(stored).run(None, request))


def test_a_bundle_is_not_written_over_the_one_that_holds_its_weights():
    partition = partition_of(chain(), dims={"n": 2})
    with pytest.raises(graphgear.OutputError, match="an input"):
        write_bundle(Path("in.gears"), partition)
