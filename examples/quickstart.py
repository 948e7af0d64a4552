"""Compile the small model beside this file into three gears, and serve requests of three lengths."""

import tempfile
from pathlib import Path

import numpy as np

import graphgear

model = Path(__file__).with_name("pooling.onnxtxt")

with tempfile.TemporaryDirectory() as folder:
    bundle = Path(folder, "pooling.gears")
    graphgear.compile(model, dims={"batch": 1, "length": [4, 8, 16]}, on_miss="pad").save(bundle)
    print("The bundle holds", ", ".join(sorted(path.name for path in bundle.iterdir())))

    session = graphgear.Session(bundle)
    for length in (4, 5, 16):
        tokens = np.arange(length, dtype=np.int64)[None] % 8
        (embedding,) = session.run(None, {"tokens": tokens, "mask": np.ones_like(tokens)})
        print(f"{length:2} tokens give {embedding[0].round(2)}")

    print(f"{session.counts.hits.total()} requests matched a gear, and {session.counts.padded.total()} was padded")
    print("Every gear agrees with the original:", graphgear.verify(model, bundle).passed)
