"""A gear's control flow, laid out as boxes in rows with arrows between them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from graphgear.base.wording import counted
from graphgear.plan.schema import Branch, Code, Jump, Plan, Segment
from graphgear.plan.steps import Fail, Run

BOX_WIDTH, BOX_HEIGHT = 210, 46
MAX_BOXES = 120
_COLUMN, _ROW, _MARGIN, _DETOUR = 250, 84, 12, 26


@dataclass(frozen=True)
class Box:
    x: int
    y: int
    name: str
    work: str
    kind: str
    """CSS classes: "block", "builtin" or "fail", and perhaps "return"."""


@dataclass(frozen=True)
class Arrow:
    path: str
    label: str
    label_x: int
    label_y: int
    goes_back: bool


@dataclass(frozen=True)
class Diagram:
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]
    left_out: int


def lay_out(code: Code, plan: Plan) -> Diagram:
    exits = [_exits(segment) for segment in code.segments]
    rows = _rows(exits)
    shown = sorted(rows, key=lambda index: (rows[index], index))[:MAX_BOXES]
    widths, placed = Counter(rows[index] for index in shown), Counter[int]()
    widest = max(widths.values())
    boxes: dict[int, Box] = {}
    for index in shown:
        row = rows[index]
        x = _MARGIN + _DETOUR + int((placed[row] + (widest - widths[row]) / 2) * _COLUMN)
        boxes[index] = Box(x, _MARGIN + row * _ROW, code.segments[index].name, *_work(code.segments[index], plan))
        placed[row] += 1
    arrows = [
        _arrow(boxes[at], boxes[to], label, boxes.values()) for at in shown for to, label in exits[at] if to in boxes
    ]
    height = max(box.y for box in boxes.values()) + BOX_HEIGHT + _MARGIN
    return Diagram(widest * _COLUMN + 2 * _DETOUR, height, list(boxes.values()), arrows, len(rows) - len(shown))


def _exits(segment: Segment) -> list[tuple[int, str]]:
    end = segment.exit
    if isinstance(end, Branch):
        return [(end.if_true, "true"), (end.if_false, "false")]
    return [(end.target, "")] if isinstance(end, Jump) else []


def _rows(exits: list[list[tuple[int, str]]]) -> dict[int, int]:
    """Each segment stands below all that lead to it, but for the jumps that close a loop."""
    finished: list[int] = []
    seen, stack = {0}, [(0, iter(exits[0]))]
    while stack:
        target = next((to for to, _ in stack[-1][1] if to not in seen), None)
        if target is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(target)
            stack.append((target, iter(exits[target])))
    order = {index: place for place, index in enumerate(reversed(finished))}
    rows = dict.fromkeys(order, 0)
    for index in order:
        for target, _ in exits[index]:
            if order[target] > order[index]:
                rows[target] = max(rows[target], rows[index] + 1)
    return rows


def _work(segment: Segment, plan: Plan) -> tuple[str, str]:
    blocks = [plan.blocks[step.block] for step in segment.steps if isinstance(step, Run)]
    steps = list(dict.fromkeys(type(step).__name__ for step in segment.steps if not isinstance(step, Run)))
    if any(isinstance(step, Fail) for step in segment.steps):
        return "cannot run at this gear", "fail"
    kind = ("block" if blocks else "builtin") + ("" if _exits(segment) else " return")
    if not blocks:
        return ", ".join(steps) or ("passes values on" if _exits(segment) else "returns"), kind
    nodes = sum(count for block in blocks for count in block.operators.values())
    files = blocks[0].file.removesuffix(".onnx") + (f" and {len(blocks) - 1} more" if blocks[1:] else "")
    return f"{files}: {counted(nodes, 'node')}", kind


def _arrow(source: Box, target: Box, label: str, boxes: Iterable[Box]) -> Arrow:
    if target.y <= source.y:  # Up the left side, clear of the boxes.
        side = min(box.x for box in boxes if target.y <= box.y <= source.y) - _DETOUR
        below, end = source.y + BOX_HEIGHT + _MARGIN // 2, target.y + BOX_HEIGHT // 2
        start = f"M{source.x + _DETOUR},{source.y + BOX_HEIGHT}"
        return Arrow(f"{start} V{below} H{side} V{end} H{target.x}", label, side, below, True)
    x1, y1, x2, y2 = source.x + BOX_WIDTH // 2, source.y + BOX_HEIGHT, target.x + BOX_WIDTH // 2, target.y
    bend = y2 - (_ROW - BOX_HEIGHT) // 2
    return Arrow(f"M{x1},{y1} V{bend} H{x2} V{y2}", label, x2 + 6, y2 - 7, False)
