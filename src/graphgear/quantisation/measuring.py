"""How far a program's answers lie from the float model's.

A small error can tip a decision, such as which token comes next or how long a sound lasts, and then all that follows
differs without being wrong. So the float model's decisions and noise are played back. The error is measured on the
float outputs, and on the numbers from which each decision is made. A sound is measured by its spectrum, as its phase
drifts in the same way. The tokens that a request's own mask blanks do not count.

Most probabilities lie near 0 or 1, so their error comes of a few requests, and is largely chance. Schemes are
therefore compared by their **noise**: the same error, but taken before a final Softmax.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphgear.core.graph import RETURN, Constant, Node, Value, element_type
from graphgear.core.program import Program
from graphgear.core.types import Array, Type, dims_of, numpy_dtype
from graphgear.files.request_files import Feeds
from graphgear.interpreting.interpreter import Apply
from graphgear.operators.table import operator_of
from graphgear.probing.blank_tokens import BlankTokens, without_blanks
from graphgear.quantisation.logits import find_logits, root_probabilities
from graphgear.quantisation.roles import MASK_LEVEL, ROUNDINGS, is_float
from graphgear.quantisation.running import Hook, Runner, is_random, plainly

_LARGEST_MEASURED = 1e8
"""Beyond it lie masks, which would hide any error."""
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_FRAME = 256
_SHORTEST_SOUND = 4 * _FRAME


@dataclass(frozen=True)
class Answer:
    """The float model's, for one request."""

    feeds: Feeds
    outputs: dict[str, Any]
    choices: dict[Hashable, list[tuple[list[Any], list[Any]]]]
    """The inputs and the results of each decision and each random node, for every time that it ran."""
    scores: dict[str, Array]
    """By output, what its final Softmax reads."""
    is_blank: dict[str, Array]
    """By output, the elements at blank tokens."""


class Errors:
    """Sums of squares, by what was measured."""

    def __init__(self) -> None:
        self._noise: defaultdict[Hashable, float] = defaultdict(float)
        self._power: defaultdict[Hashable, float] = defaultdict(float)

    def add(self, key: Hashable, wanted: Any, got: Any) -> None:
        if isinstance(wanted, list):
            for items in zip(wanted, got):
                self.add(key, *items)
        elif isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
            if wanted.shape != got.shape:
                got = np.full_like(wanted, np.inf)
            if max(wanted.max(initial=0), -wanted.min(initial=0)) > _LARGEST_MEASURED:
                is_real = np.abs(wanted) <= _LARGEST_MEASURED
                wanted, got = wanted[is_real], got[is_real]
            self._noise[key] += _sum_of_squares(got - wanted)
            self._power[key] += _sum_of_squares(wanted)

    def of(self, key: Hashable) -> float:
        """The norm of the difference over the norm of the float model's values."""
        error = math.sqrt(self._noise[key] / self._power[key]) if self._power[key] else 0.0
        return math.inf if math.isnan(error) else error

    @property
    def worst(self) -> float:
        return max(map(self.of, self._power), default=0.0)


class Reference:
    """The float model, as it was before any step."""

    def __init__(self, program: Program, carried: Collection[str]) -> None:
        self._runner = Runner(program)
        names = [port.name for port in program.main.ports]
        self._outputs = [name for name in names if name not in carried] or names
        self._streams = {port.name for port in program.main.ports if _is_one_stream(port.type)}
        self.logits = find_logits(program)
        """The outputs that are measured by the probabilities that they give."""
        nodes = [node for graph in program.graphs for node in graph.nodes]
        counts = Counter(map(_key, nodes))
        self._choices = {_key(n) for n in nodes if (_is_decision(n) or is_random(n)) and counts[_key(n)] == 1}
        self._choosing_kinds = {kind for kind, *_ in self._choices}
        makers = {port.name: _maker(value) for port, value in zip(program.main.ports, program.main.outputs)}
        self._final_softmaxes = {_key(node): name for name, node in makers.items() if node and node.kind == "Softmax"}

    def answer(self, feeds: Feeds) -> Answer:
        choices: dict[Hashable, list[tuple[list[Any], list[Any]]]] = defaultdict(list)
        scores: dict[str, Array] = {}

        def record(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
            self._note_scores(node, inputs, scores)
            results = apply(node, inputs)
            if self._is_choice(node):
                choices[_key(node)].append((inputs, results))
            return results

        outputs = self._runner.run(feeds, record)
        blank_tokens = BlankTokens(self._runner.run, feeds, outputs)
        return Answer(feeds, outputs, choices, scores, {name: blank_tokens.in_output(name) for name in self._outputs})

    def error(self, runner: Runner, answers: Iterable[Answer], *, as_noise: bool = False) -> float:
        """The relative error over all the requests, of the output or the decision where it is largest."""
        errors = Errors()
        for answer in answers:
            self.replay(runner, answer, errors, as_noise=as_noise)
        return errors.worst

    def replay(
        self, runner: Runner, answer: Answer, errors: Errors, hook: Hook = plainly, *, as_noise: bool = False
    ) -> None:
        """Run another version of the program with the answer's choices, and add its errors."""
        waiting = {key: iter(runs) for key, runs in answer.choices.items()}
        scores: dict[str, Array] = {}

        def play(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
            self._note_scores(node, inputs, scores)
            recorded = next(waiting.get(_key(node), iter(())), None) if self._is_choice(node) else None
            if recorded is None:
                return hook(node, inputs, apply)
            if is_random(node):
                return recorded[1]
            for slot, pair in enumerate(zip(recorded[0], inputs)):
                errors.add((_key(node), slot), *pair)
            return recorded[1]

        outputs = runner.run(answer.feeds, play)
        for name in self._outputs:
            if as_noise and name in scores and name in answer.scores:
                pair = [answer.scores[name], scores[name]]
            else:
                pair = [self._as_measured(name, each[name]) for each in (answer.outputs, outputs)]
            errors.add(name, *(without_blanks(each, answer.is_blank[name]) for each in pair))

    def outputs_with_the_same_noise(self, runner: Runner, answer: Answer) -> dict[str, Any]:
        """What a user would get: the program makes its own decisions."""
        waiting = {key: iter(runs) for key, runs in answer.choices.items()}

        def play(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
            results = apply(node, inputs)
            recorded = next(waiting.get(_key(node), iter(())), None) if self._is_choice(node) else None
            fits = recorded is not None and is_random(node) and recorded[1][0].shape == results[0].shape
            return recorded[1] if recorded and fits else results

        return runner.run(answer.feeds, play)

    def _as_measured(self, name: str, output: Any) -> Any:
        if name in self.logits:
            return root_probabilities(output)
        return _spectrum(output) if name in self._streams else output

    def _note_scores(self, node: Node, inputs: list[Any], scores: dict[str, Array]) -> None:
        """Without their mean, which a Softmax does not see. A mask's huge numbers would swamp it."""
        if node.kind == "Softmax" and (name := self._final_softmaxes.get(_key(node))):
            given = inputs[0]
            if given.size and given.min() > MASK_LEVEL:
                scores[name] = given - given.mean(node.attrs.get("axis", -1), keepdims=True)

    def _is_choice(self, node: Node) -> bool:
        return node.kind in self._choosing_kinds and _key(node) in self._choices


def _key(node: Node) -> tuple[Hashable, ...]:
    """What a node has in common with its copies in other versions of the program."""
    return node.kind, node.label, *(value.name for value in node.outputs)


def _maker(value: Value) -> Node | None:
    node = value.producer
    return _maker(node.inputs[0]) if node and operator_of(node.op).keeps_bytes else node


def _is_decision(node: Node) -> bool:
    """Whether it makes whole numbers or truths of floats."""
    if node.bodies or operator_of(node.op).reads_only_shape or node.kind in ("IsInf", "IsNaN", "MaxPool"):
        return False
    if node.kind in _COMPARISONS and not _steers(node.output):
        return False  # It only picks a piece of a function, and the wrong piece may not be defined.
    is_discrete = any(element_type(each) and numpy_dtype(element_type(each)).kind in "biu" for each in node.outputs)
    reads_floats = any(is_float(each) and not isinstance(each, Constant) for each in node.inputs)
    return reads_floats and (is_discrete or node.kind in ROUNDINGS)


def _steers(value: Value) -> bool:
    """Whether a truth or a whole number comes to be an output, or to decide a size or a branch."""
    waiting, seen = [value], {value}
    for each in waiting:
        for node, slot in each.uses:
            record = operator_of(node.op)
            if node.bodies or node.op is RETURN or record.sized_by_data or slot in record.sizing:
                return True
            if not record.reads_only_shape:
                waiting += [result for result in node.outputs if not is_float(result) and result not in seen]
                seen.update(node.outputs)
    return False


def _is_one_stream(type_: Type | None) -> bool:
    """Whether it has one channel, and a length that varies."""
    dims = dims_of(type_) or (0,)
    return not isinstance(dims[-1], int) and all(size == 1 for size in dims[1:-1])


def _spectrum(stream: Array) -> Array:
    if stream.dtype.kind != "f" or stream.shape[-1] < _SHORTEST_SOUND:
        return stream
    frames = np.lib.stride_tricks.sliding_window_view(stream, _FRAME, axis=-1)[..., :: _FRAME // 2, :]
    window = np.hanning(_FRAME)
    return np.asarray(np.abs(np.fft.rfft(frames * window)) / np.linalg.norm(window))


def _sum_of_squares(array: Array) -> float:
    flat = array.ravel().astype(np.promote_types(array.dtype, np.float32), copy=False)
    return float(np.einsum("i,i", flat, flat))
