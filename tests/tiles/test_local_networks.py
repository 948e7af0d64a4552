"""Tiled answers equal whole ones on generated networks of local layers."""

import random

import numpy as np
import pytest
from support.models import noise, parse
from support.tiling import Tiled

import graphgear


class Network:
    """Each layer takes two channels and gives two."""

    def __init__(self, seed, rank):
        self.random, self.rank, self.lines, self.weights = random.Random(seed), rank, [], {}
        layers = [self.conv, self.conv, self.pool, self.transposed, self.resize, self.pad, self.skip, self.crop]
        layers += [self.centred, self.shuffle]
        trunk = ["x"]
        for _ in range(self.random.randint(2, 4)):
            trunk.append(self.random.choice(layers)(trunk[-1]))
        side = self.random.choice([*layers, *[self.centred] * 4])(self.random.choice(trunk))
        axes, free = ",".join("hw"[:rank]), ",".join("?" * rank)
        signature = f"net (float[1,2,{axes}] x) => (float[1,2,{free}] y, float[1,2,{free}] z)"
        self.lines += [f"y = Identity({trunk[-1]})", f"z = Identity({side})"]
        self.model = parse(f"{signature} {{ {' '.join(self.lines)} }}", **self.weights)

    def node(self, call):
        self.lines.append(f"v{len(self.lines)} = {call}")
        return f"v{len(self.lines) - 1}"

    def weight(self, array):
        self.weights[name := f"w{len(self.weights)}"] = array
        return name

    def sizes(self, low, high, count=1):
        return [self.random.randint(low, high) for _ in range(self.rank * count)]

    def kernel(self, shape, channels=2):
        return self.weight(noise(channels, 2, *shape, seed=len(self.weights)) / 2)

    def padding(self, shape):
        if self.random.random() < 0.3:
            return f'auto_pad = "{self.random.choice(["SAME_UPPER", "SAME_LOWER"])}"'
        return f"pads = {[self.random.randrange(size) for size in shape * 2]}"

    def conv(self, x):
        shape = self.sizes(1, 4)
        padding = self.padding(shape)
        dilations = self.sizes(1, 1 if "auto" in padding else 2)
        return self.node(
            f"Conv<{padding}, strides = {self.sizes(1, 3)}, dilations = {dilations}>({x}, {self.kernel(shape)})"
        )

    def pool(self, x):
        shape, kind = self.sizes(2, 3), self.random.choice(["MaxPool", "AveragePool"])
        padding = self.padding(shape)
        ceil = 0 if "auto" in padding else self.random.randint(0, 1)
        return self.node(
            f"{kind}<kernel_shape = {shape}, {padding}, strides = {self.sizes(1, 2)}, ceil_mode = {ceil}>({x})"
        )

    def transposed(self, x):
        strides = self.sizes(1, 3)
        extra = [self.random.randrange(stride) for stride in strides]
        attributes = f"strides = {strides}, pads = {self.sizes(0, 1, 2)}, output_padding = {extra}"
        return self.node(f"ConvTranspose<{attributes}>({x}, {self.kernel(self.sizes(2, 5))})")

    def resize(self, x):
        mode = self.random.choice(["nearest", "nearest", "linear", "cubic"][: 2 + self.rank])
        places, rounding = self.random.choice(["asymmetric", "half_pixel"]), ["floor", "ceil", "round_prefer_floor"]
        attributes = f'mode = "{mode}", coordinate_transformation_mode = "{places}"'
        scales = self.weight(np.float32([1, 1, *(2 ** np.array(self.sizes(0, 2)))]))
        return self.node(f'Resize<{attributes}, nearest_mode = "{self.random.choice(rounding)}">({x}, , {scales})')

    def pad(self, x):
        pads = self.weight(np.int64([0, 0, *self.sizes(0, 2), 0, 0, *self.sizes(0, 2)]))
        return self.node(f'Pad<mode = "{self.random.choice(["constant", "reflect", "edge"])}">({x}, {pads})')

    def skip(self, x):
        before = self.sizes(0, 2)
        pads = before + [2 - each for each in before]
        return self.node(f"Add({x}, {self.node(f'Conv<pads = {pads}>({x}, {self.kernel([3] * self.rank)})')})")

    def crop(self, x):
        operands = self.sizes(0, 2), self.sizes(-2, -1), [2, 3][: self.rank], self.sizes(1, 2)
        return self.node(f"Slice({x}, {', '.join(self.weight(np.int64(each)) for each in operands)})")

    def centred(self, x):
        kind = self.random.choice(["ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin"])
        axes = self.weight(np.int64(self.random.sample([2, 3][: self.rank], self.random.randint(1, self.rank))))
        total = self.node(f"{kind}({self.node(f'Abs({x})')}, {axes})")
        return self.node(f"Sub({x}, {total})")

    def shuffle(self, x):
        if self.rank == 2:
            return self.node(f"DepthToSpace<blocksize = 2>({self.node(f'Conv({x}, {self.kernel([1, 1], 8)})')})")
        frames = self.node(f"Transpose<perm = [0, 2, 1]>({self.node(f'Conv({x}, {self.kernel([1], 6)})')})")
        merged = self.node(f"Reshape({frames}, {self.weight(np.int64([1, -1, 2]))})")
        return self.node(f"Transpose<perm = [0, 2, 1]>({merged})")


@pytest.mark.parametrize("seed", range(40))
def test_tiles_give_the_whole_answer(tmp_path, seed):
    rank = 1 + seed % 2
    network = Network(seed, rank)
    gears = dict(zip("hw", network.sizes(50, 70)))
    tiled = Tiled(tmp_path, network.model, gears, tolerance=1e-3)
    for _ in range(4):
        sizes = dict(zip("hw", network.sizes(45, 400 if rank == 1 else 130)))
        refusals = [tiled.findings[name].obstacle for name in gears if sizes[name] > gears[name]]
        feeds = {"x": noise(1, 2, *sizes.values())}
        if any(refusals):
            with pytest.raises(graphgear.NoGearError, match="too small for the overlap"):
                tiled.session.run(None, feeds)
        else:
            tiled.assert_answers(**feeds)
