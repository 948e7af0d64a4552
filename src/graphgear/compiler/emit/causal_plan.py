"""`--causal`: the part of the plan that tells a driver how to feed a prompt in pieces, and the run that checks it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphgear.compiler.frontend.causal import CausalAxes
from graphgear.compiler.frontend.source import Source
from graphgear.compiler.frontend.switches import Setting
from graphgear.core.types import Array
from graphgear.errors import ModelError, RunError
from graphgear.plan.pieces import cut_pieces, join_pieces
from graphgear.plan.routes import Place
from graphgear.plan.schema import Causal, Plan, Turn
from graphgear.probing.comparison import compare, least_blocker
from graphgear.probing.probes import Probes
from graphgear.probing.reference import run_program
from graphgear.probing.roles import role_of

_SHORT_PIECES = (3, 1, 5, 2, 1, 1)
_LEFT_PADDING, _RIGHT_PADDING = 4, 2
"""So that the first piece and the last hold nothing but padding."""
_MOST_PIECES = 64
_LONGEST_PROMPT = 2048
_MOST_OUTPUT_ELEMENTS = 1 << 24
_ROUNDING = 1e-4
"""As a share of an output's largest element. Pieces add the same terms in another order."""


class _Differs(Exception):
    """The pieces do not give what the whole prompt does."""


def describe_causal(plan: Plan, source: Source, axes: CausalAxes) -> Causal:
    """Raise `ModelError` unless the original gives the same in pieces as for a whole prompt."""
    causal = Causal(axes.name, axes.places, axes.totals, _followed_places(plan, axes), output_axes={}, turns=[])
    check, failures = _Check(plan, source, axes, causal), []
    settings = list({tuple(setting.values()): setting for setting in source.gears.settings}.values())
    for first in settings:
        for later in sorted(settings, key=lambda other: other != first):
            try:
                check.require_same(Turn(first, later))
            except _Differs as failure:
                failures.append(failure)
            else:
                causal.turns.append(Turn(first, later))
                break
    if not causal.turns:
        raise ModelError(
            f'"{axes.name}" is not causal: {failures[0]}',
            fix="Leave --causal out, and compile a gear for the longest prompt. Pieces need that no position reads a "
            "later one, that --carry lists all that a step hands on, that positions go on from the past, and that an "
            "input such as use_cache_branch is a switch.",
        )
    if not all(map(check.may_be_padded, causal.turns)):
        causal.unpadded = check.masks
    return causal


def _followed_places(plan: Plan, axes: CausalAxes) -> list[Place]:
    """The free axes of the carried inputs. Even an encoder's length may change, from that of a first step's dummy.

    A batch that is served in parts is left out, as a gear tells only the size of a part.
    """
    split = [each.places for each in plan.row_by_row]
    split += [each.places for each in plan.masking.dimensions if each.splitting] if plan.masking else []
    split += [each.places for each in plan.padding.axes if each.splits] if plan.padding else []
    carried = {each.input for each in plan.carry}
    free = [place for each in plan.dimensions for place in each.places if place[0] in carried]
    return sorted({*free, *axes.pasts}.difference(*split))


class _Check:
    """Runs the original on made-up prompts, whole and in pieces. It fills in `causal.output_axes`."""

    def __init__(self, plan: Plan, source: Source, axes: CausalAxes, causal: Causal) -> None:
        main = source.program.main
        self._plan, self._carry, self._axes, self._causal = plan, source.carry, axes, causal
        self._gears = source.gears
        self._original = run_program(source.program)
        self._probes = Probes(main, None)
        along = {name for name, _ in (*axes.places, *axes.totals)}
        self.masks = [each.name for each in main.parameters if each.name in along and role_of(each).kind == "mask"]

    def require_same(self, turn: Turn) -> None:
        """A long prompt shows what a short one cannot, such as a window that the cache keeps and attention ignores."""
        short = self._fitted(_SHORT_PIECES, turn)
        feeds, wanted = self._prompt(turn.first, sum(short))
        self._compare(wanted, self._in_pieces(feeds, short, turn, wanted))
        per_position = sum(map(np.size, wanted.values())) // sum(short) + 1
        length = min(self._axes.reach, _LONGEST_PROMPT, _MOST_OUTPUT_ELEMENTS // per_position)
        length = min(length, _MOST_PIECES * self._longest(turn.later))
        while length > sum(short):
            try:
                feeds, wanted = self._prompt(turn.first, length)
            except _Differs:  # Its table of positions may be shorter than the gears.
                length //= 2
            else:
                self._compare(wanted, self._in_pieces(feeds, self._fitted([length], turn), turn))
                return

    def may_be_padded(self, turn: Turn) -> bool:
        """Whether the real positions are still right where the attention mask has zeros at both ends."""
        lengths = self._fitted(_SHORT_PIECES, turn)
        feeds, _ = self._prompt(turn.first, sum(lengths))
        for name in self.masks:
            feeds[name][..., :_LEFT_PADDING] = feeds[name][..., -_RIGHT_PADDING:] = 0
        try:
            if self.masks:
                wanted, got = self._original(feeds), self._in_pieces(feeds, lengths, turn)
                self._compare(self._after_left_padding(wanted), self._after_left_padding(got))
        except (_Differs, RunError):
            return False
        return True

    def _prompt(self, setting: Setting, length: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """A request, and the original's answer."""
        refusal = ""
        for shapes in self._axes.prompt_shapes(self._gears.shapes[self._gears.settings.index(setting)], length):
            for feeds in self._probes.at(shapes):
                feeds |= {name: np.full_like(feeds[name], value) for name, value in setting.items()}
                feeds |= {name: np.ones_like(feeds[name]) for name in self.masks}
                for name, axis in self._causal.places:
                    if "position" in name.casefold() and feeds[name].dtype.kind in "iu":
                        feeds[name] = np.indices(shapes[name], feeds[name].dtype)[axis]
                try:
                    answer = self._original(feeds)
                except RunError as error:
                    refusal = error.cause
                    continue
                if not any(map(_has_nan, answer.values())):
                    return feeds, answer
                refusal = "it gives NaN"
        raise _Differs(f"the original does not run on a made-up prompt of {length} positions: {refusal}")

    def _longest(self, setting: Setting) -> int:
        name, axis = self._causal.places[0]
        gears = zip(self._gears.shapes, self._gears.settings)
        return max(1, *(shapes[name][axis] for shapes, own in gears if own == setting))

    def _fitted(self, lengths: Sequence[int], turn: Turn) -> list[int]:
        """Cut further, so that no piece is longer than its gears. A later branch may be right only for one token."""
        fitted: list[int] = []
        for rest in lengths:
            while rest:
                fitted.append(min(rest, self._longest(turn.later if fitted else turn.first)))
                rest -= fitted[-1]
        return fitted

    def _in_pieces(
        self, feeds: dict[str, Any], lengths: list[int], turn: Turn, whole: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Given the `whole` answer, first learn from it which outputs are joined."""
        try:
            answers = self._answers(feeds, lengths, turn)
            if whole is not None:
                listed = list(answers)
                self._causal.output_axes, answers = self._joined_axes(whole, listed[-1]), iter(listed)
            return join_pieces(self._causal, answers)
        except RunError as error:
            raise _Differs(f"the original refuses a piece: {error.cause}") from None
        except ValueError:
            raise _Differs("the outputs of the pieces cannot be joined") from None

    def _answers(self, feeds: dict[str, Any], lengths: list[int], turn: Turn) -> Iterator[dict[str, Any]]:
        carried = {name: feeds[name] for name in self._carry.values() if name in feeds}
        for number, piece in enumerate(cut_pieces(self._causal, feeds, lengths, turn.later)):
            outputs = self._original(piece | carried)
            kept = self._placeholders(turn.later if number else turn.first)
            carried |= {name: outputs[output] for output, name in self._carry.items() if output not in kept}
            # A placeholder stands for what an earlier piece gave, unless the whole prompt gives one too.
            yield outputs | {each: carried[self._carry[each]] for each in kept - self._placeholders(turn.first)}

    def _placeholders(self, setting: Setting) -> set[str]:
        return {name for gear in self._plan.gears if gear.switches == setting for name in gear.placeholders}

    def _joined_axes(self, whole: Mapping[str, Any], last: Mapping[str, Any]) -> dict[str, int]:
        return {
            name: axis
            for name in whole
            for axis, (size, size_of_last) in enumerate(zip(_shape(whole[name]), _shape(last[name])))
            if size != size_of_last and name not in self._carry
        }

    def _after_left_padding(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """A position that may attend to nothing holds whatever the model makes of that."""
        pasts = dict(self._axes.pasts)
        axes = {output: pasts[name] for output, name in self._carry.items() if name in pasts}
        axes |= self._causal.output_axes
        cut = {
            name: outputs[name][(slice(None),) * axis + (slice(_LEFT_PADDING, None),)] for name, axis in axes.items()
        }
        return {**outputs, **cut}

    def _compare(self, wanted: Mapping[str, Any], got: Mapping[str, Any]) -> None:
        for name, value in wanted.items():
            difference = compare(value, got[name], _ROUNDING * _largest(value))
            if not difference.is_rounding:
                how = difference.note or f"it is off by {difference.error:.2g}"
                raise _Differs(f'a prompt in pieces gives another "{name}" than the whole does: {how}')


def _shape(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray) else ()


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _has_nan(value: Any) -> bool:
    return _is_float(value) and bool(np.isnan(value).any())


def _largest(value: Any) -> float:
    """Of the ordinary elements. Integers must be equal."""
    if not _is_float(value):
        return 0.0
    sizes: Array = np.abs(value[np.isfinite(value)])
    return float(sizes[sizes < least_blocker(sizes)].max(initial=0))
