"""Generated nests of If, Loop, Scan and sequences, on a matrix with a free number of rows."""

from itertools import count

from support.models import parse

MATRIX = "float[N,2]"
_DEPTH = 3


def generate_nest(random):
    generator = _Generator(random)
    values = ["x", "y"]
    lines = generator.lines(values, _DEPTH)
    return parse(
        f"""nest ({MATRIX} x, {MATRIX} y, int64 n) => ({MATRIX} first, {MATRIX} second)
        <float zero = {{0}}, float half = {{0.5}}, float nine = {{9}}, int64 none = {{0}}, int64 one = {{1}},
         int64 two = {{2}}, int64[1] front = {{0}}, bool yes = {{1}}> {{
            {lines}
            first = Identity({values[-1]})
            second = Identity({random.choice(values)})
        }}"""
    )


class _Generator:
    def __init__(self, random):
        self.random = random
        self.numbers = count()

    def names(self, amount):
        return [f"v{next(self.numbers)}" for _ in range(amount)]

    def pick(self, values):
        return self.random.choice(values[-3:] + values[:1])

    def lines(self, values, depth):
        steps = [self.arithmetic, self.branch, self.branch, self.loop, self.loop, self.scan, self.sequence]
        steps += [self.map] * (depth == _DEPTH)  # onnxruntime cannot load every SequenceMap in a subgraph.
        chosen = [
            self.random.choice(steps if depth else steps[:1]) for _ in range(self.random.randint(depth == _DEPTH, 2))
        ]
        return "\n".join(step(values, depth) for step in chosen)

    def returning(self, values, depth, outputs):
        """The lines of a body that makes these outputs."""
        lines = self.lines(values, depth - 1)
        return "\n".join([lines, *(f"{name} = Identity({self.pick(values)})" for name in outputs)])

    def arithmetic(self, values, depth):
        (name,) = self.names(1)
        operator, other = self.random.choice(["Add", "Sub", "Max"]), self.random.choice(["half", self.pick(values)])
        line = f"{name} = {operator}({self.pick(values)}, {other})"
        values.append(name)
        return line

    def condition(self, values, name):
        by_data = f"{name}_sum = ReduceSum<keepdims=0>({self.pick(values)})\n{name} = Less({name}_sum, zero)"
        by_shape = f"{self.rows(values, f'{name}_rows')}\n{name} = Greater({name}_rows, two)"
        return self.random.choice([by_data, by_data, by_shape, f"{name} = Greater(n, one)"])

    def rows(self, values, name):
        return f"{name}_shape = Shape({self.pick(values)})\n{name} = Gather({name}_shape, none)"

    def branch(self, values, depth):
        condition, *results = self.names(self.random.randint(2, 3))
        arms = []
        for role in ("then", "else"):
            outputs = self.names(len(results))
            arms.append(
                f"{role}_branch = {role} () => ({_typed(outputs)}) {{ {self.returning(list(values), depth, outputs)} }}"
            )
        lines = f"{self.condition(values, condition)}\n{', '.join(results)} = If({condition}) <{', '.join(arms)}>"
        values += results
        return lines

    def loop(self, values, depth):
        trip, going, again, rows, start, item, stacked, total = self.names(8)
        amount = self.random.randint(1, 2)
        carried, updated, results = self.names(amount), self.names(amount), self.names(amount)
        limit = self.random.choice(["two", "n", "none", rows, ""])
        first = self.random.choice(["yes", "", start])
        inner = values + carried
        body = self.returning(inner, depth, [*updated, item])
        ends = [f"{again} = Less({trip}, one)"]
        ends += [f"{again} = Identity({going})", self.condition(inner, again)] if limit else []
        # With no trips, onnxruntime cannot tell a stacked output's inner sizes.
        stacks = limit not in ("n", "none") and first != start and self.random.random() < 0.6
        lines = f"""{self.rows(values, rows)}
            {self.condition(values, start)}
            {", ".join(results + [stacked] * stacks)} = Loop({limit or '""'}, {first or '""'},
                {", ".join(self.pick(values) for _ in carried)})
            <body = body (int64 {trip}, bool {going}, {_typed(carried)})
                => (bool {again}, {_typed(updated + [item] * stacks)}) {{ {body}\n{self.random.choice(ends)} }}>
            {f"{total} = ReduceMax<keepdims=0>({stacked}, front)" * stacks}"""
        values += results + [total] * stacks
        return lines

    def scan(self, values, depth):
        state, row, mixed, updated, item, final, stacked = self.names(7)
        backwards, reverse = self.random.randint(0, 1), self.random.randint(0, 1)
        body = self.returning([*values, state, mixed], depth, [updated])
        lines = f"""{final}, {stacked} = Scan({self.pick(values)}, {self.pick(values)})
            <num_scan_inputs = 1, scan_input_directions = [{backwards}], scan_output_directions = [{reverse}],
             body = body ({MATRIX} {state}, float[2] {row}) => ({MATRIX} {updated}, float[2] {item}) {{
                {mixed} = Sub({state}, {row})
                {body}
                {item} = ReduceMax<keepdims=0>({mixed}, front)
            }}>"""
        values += [final, stacked]
        return lines

    def sequence(self, values, depth):
        start, trip, going, again, before, item, after, final, stacked, result = self.names(10)
        body = self.returning(list(values), depth, [item])
        lines = f"""{start} = SequenceConstruct({self.pick(values)})
            {final} = Loop({self.random.choice(["n", "two"])}, "", {start})
            <body = body (int64 {trip}, bool {going}, seq({MATRIX}) {before})
                => (bool {again}, seq({MATRIX}) {after}) {{
                {body}
                {after} = SequenceInsert({before}, {item}{self.random.choice(["", ", none"])})
                {again} = Identity({going})
            }}>
            {stacked} = ConcatFromSequence<axis=0, new_axis=1>({final})
            {result} = Gather({stacked}, none)"""
        values.append(result)
        return lines

    def map(self, values, depth):
        items, item, extra, changed, mapped, result = self.names(6)
        body = self.returning([*values, extra, item], 1, [changed])
        lines = f"""{items} = SequenceConstruct({self.pick(values)}, {self.pick(values)})
            {mapped} = SequenceMap({items}, {self.pick(values)})
            <body = body ({_typed([item, extra])}) => ({MATRIX} {changed}) {{ {body} }}>
            {result}_at = Mod(n, two)
            {result} = SequenceAt({mapped}, {self.random.choice(["one", f"{result}_at"])})"""
        values.append(result)
        return lines


def _typed(names):
    return ", ".join(f"{MATRIX} {name}" for name in names)
