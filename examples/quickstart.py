"""Compile the small model beside this file into two static gears, and serve signals of any length up to the larger."""

import tempfile
from pathlib import Path

import numpy as np

import graphgear

model = Path(__file__).with_name("centring.onnxtxt")

with tempfile.TemporaryDirectory() as folder:
    bundle = Path(folder, "centring.gears")
    graphgear.compile(model, dims={"batch": 1, "length": [4, 8]}, on_miss="mask").save(bundle)
    print("The bundle holds", ", ".join(sorted(path.name for path in bundle.iterdir())))

    session = graphgear.Session(bundle)
    for length in (3, 4, 7):
        signal = np.arange(length, dtype=np.float32)[None]
        (centred,) = session.run(None, {"signal": signal})
        print(f"{signal[0]} is centred to {centred[0].round(2)}")

    print(f"{session.counts.hits.total()} request matched a gear, and {session.counts.padded.total()} were masked")
    print("It agrees with the original, at the gears and between them:", graphgear.verify(model, bundle).passed)
