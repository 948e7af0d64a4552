"""SmolLM2 under `--quantise auto`: how often it picks the float model's next token.

    python -m benchmarks.quantised_decoder [BUNDLE]

It is slow, so `python -m benchmarks` leaves it out. It compiles the bundle unless that exists, and exits 1 if a target
is missed. It needs `pip install --no-deps 'tokenizers<1'`.
"""

import json
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from tokenizers import Tokenizer

import graphgear
from benchmarks.corpus import exported

_MODEL, _TASK = "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"
_DIMS = {"batch_size": 1, "sequence_length": [1, 16], "past_sequence_length": 256}
_PROMPT, _STEPS, _LEAST_AGREEING = 16, 200, 180

_CALIBRATION_TEXTS = (
    "The harbour froze in the second week of January, and the ferries stayed at their moorings until March. Children "
    "walked to the island for the first time in forty years, while their parents argued about who should pay for coal.",
    "<|im_start|>user\nHow do I keep basil alive indoors?<|im_end|>\n<|im_start|>assistant\nGive it six hours of sun, "
    "water it when the soil feels dry, and pinch off the flowers as soon as they appear.<|im_end|>",
    "def median(values):\n    ordered = sorted(values)\n    middle = len(ordered) // 2\n    if len(ordered) % 2:\n"
    "        return ordered[middle]\n    return (ordered[middle - 1] + ordered[middle]) / 2\n",
    "A train leaves at 9:45 and covers 210 km at 84 km/h. Since 210 / 84 = 2.5, the journey takes two and a half "
    "hours, so it arrives at 12:15.",
    "Dear Ms Okafor,\n\nThank you for your letter of 3 May. We are sorry that the parcel arrived damaged, and we have "
    "sent a replacement today. You need not return the first one.\n\nYours sincerely,",
    "Enzymes are proteins that speed up chemical reactions in living cells. Each one binds a particular molecule, "
    "called its substrate, and most stop working when they are heated above about 60 degrees Celsius.",
    '"Where did you put the key?" she asked. He looked under the mat, then in both of his pockets, and finally at the '
    'door, where it had been hanging all night. "Somewhere safe," he said.',
    "In 1648 the treaties of Westphalia ended thirty years of war in central Europe. The princes kept the right to "
    "choose the religion of their lands, and the emperor lost much of his power over them.",
)
_SCORED_TEXT = (
    "Bread needs only four things: flour, water, salt and yeast. When the flour is wetted, two of its proteins join to "
    "form gluten, a stretchy net that traps the gas which the yeast gives off. Kneading makes the net stronger, but so "
    "does time, and many bakers now leave their dough in a cold room overnight instead. The slow rise also gives the "
    "loaf more flavour.\n\nMy grandmother knew none of this. She baked every Friday for sixty years, in an oven that "
    "had no thermometer, and she judged its heat by holding her hand inside and counting to ten. When I asked her for "
    "the recipe, she laughed and said that it depended on the weather. I wrote down what she did anyway, weighing each "
    "handful before it went into the bowl. The first loaf that I made from those notes was as hard as a brick. The "
    "second was a little better, and by the end of the winter my neighbours had begun to knock on the door on Friday "
    "afternoons. I still have the notebook, although I have not opened it for years."
)

Feeds = dict[str, Any]


class Original:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", _as_written())
        ports = [port for port in self.session.get_inputs() if port.name.startswith("past_key_values.")]
        self.empty = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}

    def requests(self) -> Iterator[Feeds]:
        """Of each text a prompt, the rest but for one token, and that token, each with the cache of those before."""
        presents = [name.replace("past_key_values.", "present.") for name in self.empty]
        for text in _CALIBRATION_TEXTS:
            tokens, cache = self.tokenizer.encode(text).ids, self.empty
            for start, end in ((0, _PROMPT), (_PROMPT, len(tokens) - 1), (len(tokens) - 1, len(tokens))):
                feeds = _request(tokens, start, end) | cache
                yield feeds
                cache = dict(zip(cache, self.session.run(presents, feeds)))

    def best_tokens(self, tokens: list[int]) -> Any:
        """After the prompt, for each step."""
        (logits,) = self.session.run(["logits"], _request(tokens, 0, _PROMPT + _STEPS) | self.empty)
        return logits[0, _PROMPT:].argmax(-1)


def _request(tokens: list[int], start: int, end: int) -> Feeds:
    return {
        "input_ids": np.array([tokens[start:end]]),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end)[None],
    }


def _as_written() -> onnxruntime.SessionOptions:
    """No Q/DQ group becomes an integer kernel, some of which saturate on x86."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def compile_bundle(source: Path, bundle: Path) -> None:
    requests, started, cpu_started = list(Original(source).requests()), time.perf_counter(), time.process_time()
    graphgear.compile(
        source / "model.onnx",
        dims=_DIMS,
        on_miss="mask",
        carry={"present.*": "past_key_values.*"},
        target="qnn",
        quantise=graphgear.Quantisation(requests, bits="auto"),
    ).save(bundle)
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu_started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Compiled on {len(requests)} requests in {wall:.0f} s. This process took {cpu:.0f} CPU s and {peak:.1f} GiB")


def best_tokens(bundle: Path, tokens: list[int]) -> list[int]:
    """Each step is fed the text's own token, so one wrong pick does not spoil those after it."""
    state = graphgear.Session(bundle, _as_written()).new_state()
    state.run(["logits"], _request(tokens, 0, _PROMPT))
    steps = range(_PROMPT, _PROMPT + _STEPS)
    return [int(state.run(["logits"], _request(tokens, step, step + 1))[0].argmax()) for step in steps]


def weight_bytes(bundle: Path) -> Counter[str]:
    """By element type. What several blocks read from one place in a file counts once."""
    sizes = {}
    for block in bundle.rglob("*.onnx"):
        for tensor in onnx.load(block, load_external_data=False).graph.initializer:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            place = tuple(entry.value for entry in tensor.external_data) or (block, tensor.name)
            sizes[place, dtype.name] = int(np.prod(tensor.dims)) * dtype.itemsize
    totals: Counter[str] = Counter()
    for (_, name), size in sizes.items():
        totals[name] += size
    return totals


def describe(bundle: Path) -> str:
    found = json.loads((bundle / "plan.json").read_text())["report"]["quantised"]
    work: Counter[int] = Counter()
    for layer in found["layers"]:
        work[layer["bits"]] += layer["multiply_adds"]
    narrow, wide, floats = (work[bits] / work.total() for bits in (8, 16, 32))
    return (
        f"Multiply-adds of the mean request: {narrow:.1%} in 8 bits, {wide:.1%} in 16 and {floats:.1%} in floats\n"
        f"Error on the held-out requests: {found['error']:.3f}"
    )


def main() -> int:
    source = exported(_MODEL, _TASK)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(sys.argv[1]) if sys.argv[1:] else Path(scratch, "smollm.gears")
        if not bundle.exists():
            compile_bundle(source, bundle)
        print(describe(bundle))
        sizes = weight_bytes(bundle)
        print("Weights:", ", ".join(f"{size / 1e6:.1f} MB of {name}" for name, size in sizes.most_common(4)))
        original = Original(source)
        tokens = original.tokenizer.encode(_SCORED_TEXT).ids
        agreeing = int((original.best_tokens(tokens) == best_tokens(bundle, tokens)).sum())
    print(f"The float model's next token at {agreeing} of {_STEPS} steps")
    return 0 if agreeing >= _LEAST_AGREEING and sizes["int8"] > 0.9 * sizes.total() else 1


if __name__ == "__main__":
    sys.exit(main())
