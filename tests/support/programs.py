"""Generated programs with closures, tuples, defaults, control edges and recursion."""

from dataclasses import dataclass

import numpy as np

from graphgear import ir

VECTOR = ir.tensor_type("float32", [2])
COUNT = ir.tensor_type("int64", [])
FEEDS = [
    {"x": np.array([1.5, -2], np.float32), "y": np.array([0.25, 3], np.float32), "n": np.array(3)},
    {"x": np.array([-4, 0.5], np.float32), "y": np.array([-1, -1], np.float32), "n": np.array(0)},
]


@dataclass(frozen=True)
class Function:
    """The type of a function, which returns one vector."""

    parameters: tuple


def generate_program(random, *, only_tail_calls=False):
    main = ir.Builder()
    scope = [(main.parameter("x", VECTOR), VECTOR), (main.parameter("y", VECTOR), VECTOR)]
    generator = _Generator(random, main.parameter("n", COUNT), only_tail_calls)
    generator.fill(main, scope, depth=2)
    main.returns(generator.blend(main, scope), generator.pick(main, scope, VECTOR), names=["first", "second"])
    return main.program()


class _Generator:
    def __init__(self, random, count, only_tail_calls):
        self.random = random
        self.count = count
        self.only_tail_calls = only_tail_calls

    def fill(self, b, scope, depth):
        steps = [self.arithmetic, self.arithmetic, self.unpack, self.call, self.call, self.bind, self.order]
        if depth:
            steps += [self.define, self.define, self.branch, self.recurse, self.pass_function]
        for _ in range(self.random.randint(1 + depth, 2 + depth)):
            self.random.choice(steps)(b, scope, depth)

    def pick(self, b, scope, type_):
        """A recent value of a type, or a new one."""
        found = [value for value, kind in scope if kind == type_]
        if found and (type_ == VECTOR or self.random.random() < 0.7):
            return self.random.choice(found[-3:] + found[:1])
        if isinstance(type_, Function):
            return self.function(b, [entry for entry in scope if not isinstance(entry[1], Function)], type_, 0)
        scope.append((b.make_tuple(*(self.pick(b, scope, item) for item in type_.items)), type_))
        return scope[-1][0]

    def data_type(self, depth=2):
        if not depth or self.random.random() < 0.5:
            return VECTOR
        return ir.tuple_type(*(self.data_type(depth - 1) for _ in range(self.random.randint(0, 2))))

    def signature(self):
        return Function(tuple(self.data_type() for _ in range(self.random.randint(0, 3))))

    def function(self, b, scope, type_, depth, *, with_default=False):
        inner = b.nested("f")
        visible = scope + [
            (inner.parameter(f"p{slot}", None if isinstance(kind, Function) else kind), kind)
            for slot, kind in enumerate(type_.parameters)
        ]
        if with_default:
            default = inner.Neg(self.pick(inner, visible, VECTOR))
            visible.append((inner.parameter("optional", VECTOR, default=default), VECTOR))
        self.fill(inner, visible, depth)
        plain = [np.array([1, 2], np.float32), self.pick(inner, visible, VECTOR)]
        return inner.returns(self.random.choice(plain) if self.random.random() < 0.3 else self.blend(inner, visible))

    def blend(self, b, scope):
        """A vector that depends on the latest few, so that little of a program is dead."""
        return b.Sum(*[value for value, kind in scope if kind == VECTOR][-4:])

    def arithmetic(self, b, scope, depth):
        operands = [self.pick(b, scope, VECTOR), self.random.choice([0.5, self.pick(b, scope, VECTOR)])]
        scope.append((b.op(self.random.choice(["Add", "Sub", "Max"]), *operands), VECTOR))

    def unpack(self, b, scope, depth):
        for value, kind in [entry for entry in scope if isinstance(entry[1], ir.TupleType)][-2:]:
            scope += [(b.get_item(value, slot), item) for slot, item in enumerate(kind.items)]

    def order(self, b, scope, depth):
        if len(nodes := b.graph.nodes) > 1:
            ir.Edit().add_control_edge(self.random.choice(nodes[:-1]), nodes[-1])

    def define(self, b, scope, depth):
        type_ = self.signature()
        scope.append((self.function(b, scope, type_, depth - 1, with_default=self.random.random() < 0.3), type_))
        self.call(b, scope, depth)

    def call(self, b, scope, depth):
        if functions := [entry for entry in scope if isinstance(entry[1], Function)]:
            function, type_ = self.random.choice(functions[-2:])
            scope.append((b.call(function, *(self.pick(b, scope, kind) for kind in type_.parameters)), VECTOR))

    def bind(self, b, scope, depth):
        if functions := [entry for entry in scope if isinstance(entry[1], Function)]:
            function, type_ = self.random.choice(functions)
            split = self.random.randint(0, len(type_.parameters))
            bound = [self.pick(b, scope, kind) for kind in type_.parameters[:split]]
            scope.append((b.partial(function, *bound), Function(type_.parameters[split:])))
            self.call(b, scope, depth)

    def branch(self, b, scope, depth):
        type_ = self.signature()
        arms = [self.function(b, scope, type_, depth - 1), self.pick(b, scope, type_)]
        condition = b.Greater(b.ReduceSum(self.pick(b, scope, VECTOR), keepdims=0), 0.0)
        scope.append((b.switch(condition, *arms), type_))
        self.call(b, scope, depth)

    def pass_function(self, b, scope, depth):
        type_ = Function((self.signature(),))
        scope.append((self.function(b, scope, type_, depth - 1), type_))
        self.call(b, scope, depth)

    def recurse(self, b, scope, depth):
        state_type, head = self.data_type(), b.nested("head")
        left, state = head.parameter("left", COUNT), head.parameter("state", state_type)
        again, stop = head.nested("again"), head.nested("stop")
        inside, at_end = [*scope, (state, state_type)], [*scope, (state, state_type)]
        self.unpack(again, inside, 0)
        self.fill(again, inside, 0)
        fresh = [entry for entry in inside if entry[0] is not state]
        result = again.call(head, again.Sub(left, 1), self.pick(again, fresh, state_type))
        is_tail = self.only_tail_calls or self.random.random() < 0.5
        again.returns(result if is_tail else again.Add(result, self.pick(again, inside, VECTOR)))
        self.unpack(stop, at_end, 0)
        stop.returns(self.pick(stop, at_end, VECTOR))
        head.returns(head.branch(head.Greater(left, 0), again, stop))
        start = self.random.choice([self.count, 2])
        scope.append((b.call(head, start, self.pick(b, scope, state_type)), VECTOR))
