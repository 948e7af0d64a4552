"""A driver written from docs/formats.md alone. It uses numpy and onnxruntime, and nothing of graphgear.

python plain_driver.py BUNDLE INPUTS.npz OUTPUTS.npz
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime


def read_data(folder, data):
    if "values" in data:
        return np.array(data["values"], data["dtype"]).reshape(data["shape"])
    count = int(np.prod(data["shape"]))
    return np.fromfile(folder / "weights.bin", data["dtype"], count, offset=data["offset"]).reshape(data["shape"])


def stack(items, axis, reverse, dtype, shape):
    if not items:
        return np.empty([*shape[: axis % (len(shape) + 1)], 0, *shape[axis % (len(shape) + 1) :]], dtype)
    return np.stack(items[::-1] if reverse else items, axis)


def insert(items, item, position=None):
    at = len(items) if position is None else int(position)
    return [*items[:at], item, *items[at:]]


HOST_STEPS = {
    "Continues": lambda trip, limit, go, loop: (limit is None or trip < limit) and (go is None or go),
    "Increment": lambda trip: np.asarray(trip + 1),
    "Stack": stack,
    "SequenceConstruct": lambda *items: list(items),
    "SequenceEmpty": lambda dtype=None: [],
    "SequenceInsert": insert,
    "SequenceAt": lambda items, position: items[int(position)],
    "SequenceLength": lambda items: np.array(len(items)),
    "ConcatFromSequence": lambda items, axis, new_axis=0: (np.stack if new_axis else np.concatenate)(items, axis),
}


def run(folder, feeds):
    plan = json.loads((folder / "plan.json").read_text())
    assert plan["format"] == 1
    (code,) = [
        gear["code"]
        for gear in plan["gears"]
        if all(list(feeds[name].shape) == buffer["shape"] for name, buffer in gear["inputs"].items())
    ]
    sessions = {}
    slots = {int(slot): read_data(folder, data) for slot, data in code["constants"].items()}
    segment = code["segments"][0]
    slots.update(zip(segment["parameters"], [feeds[port["name"]] for port in plan["inputs"]]))
    while True:
        for step in segment["steps"]:
            inputs = [None if slot is None else slots[slot] for slot in step["inputs"]]
            if step["op"] == "Run":
                block = plan["blocks"][step["block"]]
                if block["file"] not in sessions:
                    sessions[block["file"]] = onnxruntime.InferenceSession(folder / block["file"])
                results = sessions[block["file"]].run(block["outputs"], dict(zip(block["inputs"], inputs)))
            else:
                results = [HOST_STEPS[step["op"]](*inputs, **step.get("attrs", {}))]
            slots.update(zip(step["outputs"], results))
        end = segment["exit"]
        if end["kind"] == "return":
            return {port["name"]: slots[slot] for port, slot in zip(plan["outputs"], end["values"])}
        if end["kind"] == "branch":
            segment = code["segments"][end["if_true"] if slots[end["condition"]] else end["if_false"]]
        else:
            segment = code["segments"][end["target"]]
            slots.update(zip(segment["parameters"], [slots[slot] for slot in end["values"]]))


if __name__ == "__main__":
    np.savez(sys.argv[3], **run(Path(sys.argv[1]), dict(np.load(sys.argv[2]))))
    assert "graphgear" not in sys.modules
