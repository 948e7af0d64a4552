"""A driver written from docs/formats.md alone. It uses numpy and onnxruntime, and nothing of graphgear.

python plain_driver.py BUNDLE INPUTS.npz OUTPUTS.npz
"""

import json
import operator
import sys
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import onnxruntime

TO_THE_END = 2**30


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


class Refused(Exception):
    pass


class NoGear(Refused):
    """The original may well answer this request."""


def fail(*_, node, message, is_check=False):
    raise (NoGear if "is past its largest gear" in message else Refused)(f"{node}: {message}")


def choose(size, name, gears):
    if size > gears[-1]:
        raise NoGear(f"{name} is {size}, and its largest gear is {gears[-1]}")
    return next(position for position, gear in enumerate(gears) if size <= gear)


OPERATIONS = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda left, right: left // right if right else 0,
    "%": lambda left, right: left % right if right else 0,
    "min": min,
    "max": max,
    "==": operator.eq,
    "<=": operator.le,
}
BUILTIN_STEPS = {
    "Choose": choose,
    "Fail": fail,
    "Continues": lambda trip, limit, go, loop="": bool((limit is None or trip < limit) and (go is None or go)),
    "Increment": lambda trip: np.asarray(trip + 1),
    "Stack": stack,
    "SequenceConstruct": lambda *items: list(items),
    "SequenceEmpty": list,
    "SequenceInsert": insert,
    "SequenceAt": lambda items, position: items[int(position)],
    "SequenceLength": lambda items: np.array(len(items)),
    "ConcatFromSequence": lambda items, axis, new_axis=0: (np.stack if new_axis else np.concatenate)(items, axis),
}


def run(folder, feeds):
    plan = json.loads((folder / "plan.json").read_text())
    assert plan["format"] == 3
    inputs = {port["name"]: feeds[port["name"]] for port in plan["inputs"]}
    assert "padding" not in plan, "this driver leaves plain padding out"
    try:
        return serve(folder, plan, inputs)
    except NoGear:
        if "fallback" not in plan:
            raise
    return dict(zip(output_names(plan), run_code(folder, plan, plan["fallback"]["code"], inputs.values())))


def serve(folder, plan, inputs):
    sizes = real_sizes(plan["masking"], inputs) if "masking" in plan else None
    gear = first_gear(plan, inputs)
    if gear is None:
        in_parts = run_in_parts(folder, plan, inputs)
        if not in_parts and (tiling := last_tiling(plan, inputs)):
            return run_tiled(folder, plan, tiling, inputs, sizes)
        return in_parts or run_prompt(folder, plan, inputs)
    if gear.get("tiling", {}).get("untiled"):
        return run_tiled(folder, plan, gear["tiling"], inputs, sizes)
    if sizes is None:
        return dict(zip(output_names(plan), run_code(folder, plan, gear["code"], inputs.values())))
    return run_masked(folder, plan, gear, inputs, sizes)


def first_gear(plan, inputs):
    routing = plan["routing"]
    return next((plan["gears"][route["gear"]] for route in routing["routes"] if takes(routing, route, inputs)), None)


def takes(routing, route, inputs, but=(), unlimited=()):
    return all(
        [name, axis] in but
        or least
        <= (inputs[name].item() if axis == -1 else inputs[name].shape[axis])
        <= (np.inf if [name, axis] in unlimited else most)
        for column, least, most in zip(routing["columns"], route["least"], route["most"])
        for name, axis in column
    )


def output_names(plan):
    return [port["name"] for port in plan["outputs"]]


def require(requirements, sizes):
    for need in requirements:
        if not any(evaluate([relation, left, right], sizes) for left, relation, right in need["any_of"]):
            fail(node=need["node"], message=need["message"])


def run_masked(folder, plan, gear, inputs, sizes):
    require(gear["masks"]["requirements"], sizes)
    padded = [
        np.pad(array, [(0, most - size) for size, most in zip(array.shape, gear["inputs"][name]["shape"])])
        if array.ndim
        else array
        for name, array in inputs.items()
    ]
    results = run_code(folder, plan, gear["code"], [*padded, np.array(list(sizes.values()), np.int64)])
    outputs = dict(zip(output_names(plan), results))
    for inner, size in zip(gear["masks"].get("inner", []), results[len(plan["outputs"]) :]):
        sizes[inner["name"]] = int(size)
        if inner.get("gears"):
            choose(size, **inner)
    require(gear["masks"].get("inner_requirements", []), sizes)
    for name, shape in gear["masks"]["outputs"].items():
        outputs[name] = outputs[name][*(slice(None if size is None else evaluate(size, sizes)) for size in shape), ...]
    for each in plan.get("carry", []):
        if (axis := gear["masks"].get("appends", {}).get(each["output"])) is not None:
            outputs[each["output"]] = np.concatenate([inputs[each["input"]], outputs[each["output"]]], axis)
    return outputs


def evaluate(formula, sizes):
    if not isinstance(formula, list):
        return sizes[formula] if isinstance(formula, str) else formula
    operation, left, right = formula
    return OPERATIONS[operation](evaluate(left, sizes), evaluate(right, sizes))


def real_sizes(masking, inputs):
    def size_at(places):
        sizes = {inputs[name].shape[axis] for name, axis in places}
        if len(sizes) > 1:
            raise NoGear(f"the sizes at {places} differ")
        return sizes.pop()

    sizes = {dimension["name"]: size_at(dimension["places"]) for dimension in masking["dimensions"]}
    for derived in masking["derived"]:
        if size_at(derived["places"]) != evaluate(derived["size"], sizes):
            raise NoGear(f"the size at {derived['places']} does not follow its formula")
    return sizes


def ranges_on(plan, inputs, places, but=()):
    """The least and the most on a dimension, of each route that takes the request on all other places."""
    routing = plan["routing"]
    column = next(number for number, column in enumerate(routing["columns"]) if places[0] in column)
    routes = [route for route in routing["routes"] if takes(routing, route, inputs, but=[*places, *but])]
    return [(route["least"][column], route["most"][column]) for route in routes]


def cut(inputs, places, start, stop):
    part = dict(inputs)
    for name, axis in places:
        part[name] = part[name].take(range(start, min(stop, part[name].shape[axis])), axis)
    return part


def run_in_parts(folder, plan, inputs):
    dimensions = plan.get("masking", {}).get("dimensions", [])
    ways = [(each["places"], each["splitting"], False) for each in dimensions if "splitting" in each]
    ways += [(each["places"], each, True) for each in plan.get("row_by_row", [])]
    for places, way, is_by_row in ways:
        ranges, size = ranges_on(plan, inputs, places), inputs[places[0][0]].shape[places[0][1]]
        length = max((most for least, most in ranges if (most == 1 if is_by_row else least < most)), default=0)
        if 0 < length < size <= way["up_to"] and all(inputs[name].shape[axis] == size for name, axis in places):
            parts = [serve(folder, plan, cut(inputs, places, at, at + length)) for at in range(0, size, length)]
            return {n: np.concatenate([part[n] for part in parts], a) for n, a in way["output_axes"].items()}
    return None


def run_prompt(folder, plan, inputs):
    """Each piece is as long as a gear allows. It does not look ahead, so a full cache shows only on the way."""
    causal = plan.get("causal", {"turns": []})
    switches = {name: inputs[name].item() for name in plan["gears"][0].get("switches", {})}
    turn = next((turn for turn in causal["turns"] if turn["first"] == switches), None)
    if turn is None or not all(inputs[name].all() for name in causal.get("unpadded", [])):
        raise NoGear("no gear takes these shapes")
    places, totals, inputs = causal["places"], causal["totals"], dict(inputs)
    batches = [place for each in plan.get("row_by_row", []) for place in each["places"]]
    batches += [p for d in plan.get("masking", {}).get("dimensions", []) if "splitting" in d for p in d["places"]]
    whole, start, answers, carried = inputs[places[0][0]].shape[places[0][1]], 0, [], {}
    while not answers or start < whole:
        longest = max((most for _, most in ranges_on(plan, inputs, places, but=totals + batches)), default=0)
        stop = min(start + longest, whole)
        if not 0 < stop - start < whole:
            raise NoGear("no gear takes the next piece")
        piece = cut(inputs, places, start, stop)
        for name, axis in totals:
            piece = cut(piece, [(name, axis)], 0, piece[name].shape[axis] - (whole - stop))
        answers.append(serve(folder, plan, piece))
        kept = next(gear for gear in plan["gears"] if gear.get("switches", {}) == switches).get("placeholders", [])
        for each in plan["carry"]:
            if each["output"] not in kept:
                inputs[each["input"]] = carried[each["output"]] = answers[-1][each["output"]]
        start, switches = stop, turn["later"]
        inputs |= {name: np.full_like(inputs[name], value) for name, value in switches.items()}
    joined = {n: np.concatenate([answer[n] for answer in answers], a) for n, a in causal["output_axes"].items()}
    return answers[-1] | carried | joined


def last_tiling(plan, inputs):
    for route in reversed(plan["routing"]["routes"]):
        if tiling := plan["gears"][route["gear"]].get("tiling"):
            names, masking = [axis["name"] for axis in tiling["axes"]], plan["masking"]
            free = [each for each in masking["dimensions"] if each["name"] in names] + masking["derived"]
            places = [place for each in free for place in each["places"]]
            if takes(plan["routing"], route, inputs, unlimited=places):
                return tiling
    return None


def run_tiled(folder, plan, tiling, inputs, sizes):
    axes, tensors = {axis["name"]: axis for axis in tiling["axes"]}, tiling["tensors"]
    stored = {number: inputs[tensor["input"]] for number, tensor in enumerate(tensors) if "input" in tensor}

    def array(number):
        if number not in stored:
            tensor = tensors[number]
            stored[number] = np.full(shape_at(tensor, sizes), float(tensor.get("initial", 0))).astype(tensor["dtype"])
        return stored[number]

    def run_tile(stage, tile):
        wholes = [sizes.get(name, 0) for name in tiling["sizes"]]
        columns = [(*tile.get(name, (n, 0, 0, TO_THE_END)), n) for name, n in zip(tiling["sizes"], wholes)]
        arguments = [np.array(columns, np.int64).T.ravel()]
        for number, buffer in zip(stage["inputs"], stage["buffers"]):
            part = array(number)[*part_under(tensors[number], tile, sizes), ...]
            arguments.append(np.zeros(buffer, part.dtype))
            arguments[-1][*map(slice, part.shape), ...] = part
        return run_code(folder, plan, plan["sections"][stage["section"]], arguments)

    def store(stage, tile, results):
        for number, result in zip(stage["outputs"], results):
            part = array(number)[*part_under(tensors[number], tile, sizes), ...]
            kept = [slice(size) for size in part.shape]
            for name, (axis, p, q) in tensors[number].get("follows", {}).items():
                if name in tile:
                    kept[axis] = slice(*(min(-(-end * p // q), part.shape[axis]) for end in tile[name][2:]))
            part[*kept, ...] = result[*kept, ...]

    def require_limits():
        if any(sizes.get(name, 0) > axis["up_to"] for name, axis in axes.items()):
            raise NoGear("a size is past what tiles serve")

    require(tiling["requirements"], sizes)
    require_limits()
    inner_requirements, stages = tiling.get("inner_requirements", []), tiling["stages"]
    if prelude := tiling.get("prelude"):
        results = run_tile(prelude, {})
        for inner, size in zip(tiling.get("inner", []), results[len(prelude["outputs"]) :]):
            sizes[inner["name"]] = int(size)
            if inner.get("gears") and inner["name"] not in axes:
                choose(size, **inner)
        require_limits()
        require(inner_requirements, sizes)
        store(prelude, {}, results)
    if tiling.get("untiled") and all(sizes[name] <= axis["gear"] for name, axis in axes.items()):
        (inner,) = (each for each in tiling["inner"] if each["name"] in axes)
        stages = [tiling["untiled"][choose(sizes[inner["name"]], **inner)]]
    else:
        lengths = {name: tile_length(axis, sizes[name]) for name, axis in axes.items()}
        require(tiling["requirements"] + inner_requirements, sizes | lengths)
    for stage in stages:
        overlaps = stage.get("overlaps", {})
        for spans in product(*(tiles_on(axes[name], sizes[name], *overlaps[name]) for name in overlaps)):
            tile = dict(zip(overlaps, spans))
            store(stage, tile, run_tile(stage, tile))
    return dict(zip(output_names(plan), map(array, tiling["outputs"])))


def tile_length(axis, size):
    return size if size <= axis["gear"] else axis["gear"] - (axis["gear"] - size) % axis["stride"]


def tiles_on(axis, size, before, after):
    """Each tile's length and start, and from where to where it keeps."""
    length, stride = tile_length(axis, size), axis["stride"]
    starts = (
        [*range(0, size - length, (length - before - after) // stride * stride), size - length]
        if size > length
        else [0]
    )
    ends = [following + before - start for start, following in pairwise(starts)] + [TO_THE_END]
    return [(length, start, before if start else 0, end) for start, end in zip(starts, ends)]


def shape_at(tensor, sizes):
    return [max(evaluate(size, sizes), 0) for size in tensor["shape"]]


def part_under(tensor, tile, sizes):
    starts = {axis: tile[name][1] * p // q for name, (axis, p, q) in tensor.get("follows", {}).items() if name in tile}
    shape = shape_at(tensor, sizes | {name: span[0] for name, span in tile.items()})
    return [slice(starts.get(axis, 0), starts.get(axis, 0) + size) for axis, size in enumerate(shape)]


def require_type(value, type_):
    """A driver in C allocates by these types. This one only holds the plan to them."""
    kind = type_.get("kind", "tensor")
    if kind == "unknown":
        return
    assert isinstance(value, list) == (kind == "sequence"), (value, type_)
    for array in map(np.asarray, value if kind == "sequence" else [value]):
        shape = type_.get("shape", array.shape)
        assert array.dtype == type_.get("dtype", array.dtype), (array.dtype, type_)
        assert all(size in (None, real) for size, real in zip(shape, array.shape, strict=True)), (array.shape, type_)


def run_code(folder, plan, code, arguments):
    sessions = {}
    slots = {int(slot): read_data(folder, data) for slot, data in code["constants"].items()}
    segment = code["segments"][0]
    slots.update(zip(segment["parameters"], arguments))
    while True:
        for step in segment["steps"]:
            inputs = [None if slot is None else slots[slot] for slot in step["inputs"]]
            if step["op"] == "Run":
                block = plan["blocks"][step["block"]]
                if block["file"] not in sessions:
                    sessions[block["file"]] = onnxruntime.InferenceSession(folder / block["file"])
                results = sessions[block["file"]].run(block["outputs"], dict(zip(block["inputs"], inputs)))
                for value, number in zip(inputs + results, block["input_types"] + block["output_types"], strict=True):
                    require_type(value, plan["types"][number])
            elif step["op"] == "Call":
                position = 0
                for selector in step.get("selectors", []):
                    position = position * selector["gears"] + slots[selector["slot"]]
                results = run_code(folder, plan, plan["sections"][step["sections"][position]], inputs)
            else:
                fields = {name: value for name, value in step.items() if name not in ("op", "inputs", "outputs")}
                results = [BUILTIN_STEPS[step["op"]](*inputs, **fields)]
            slots.update(zip(step["outputs"], results))
        for slot, value in slots.items():
            require_type(value, plan["types"][code["slots"][slot]])
        end = segment["exit"]
        if end["kind"] == "return":
            return [slots[slot] for slot in end["values"]]
        if end["kind"] == "branch":
            segment = code["segments"][end["if_true"] if slots[end["condition"]] else end["if_false"]]
        else:
            segment = code["segments"][end["target"]]
            slots.update(zip(segment["parameters"], [slots[slot] for slot in end["values"]]))


if __name__ == "__main__":
    np.savez(sys.argv[3], **run(Path(sys.argv[1]), dict(np.load(sys.argv[2]))))
    assert "graphgear" not in sys.modules
