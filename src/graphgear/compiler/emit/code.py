"""A partition's routines and blocks as entries of the plan, for a bundle and for an export."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from graphgear.compiler.analysis.census import by_operator, is_light
from graphgear.compiler.analysis.cost import WorkTally
from graphgear.compiler.partition.blocks import BlockProgram
from graphgear.compiler.partition.partition import Partition
from graphgear.compiler.partition.routines import Routine
from graphgear.compiler.partition.slot_types import value_type
from graphgear.core.graph import Constant
from graphgear.core.types import numpy_dtype
from graphgear.errors import ModelError
from graphgear.onnx_io.encoder import EncodedGraph
from graphgear.onnx_io.writer import WeightFile
from graphgear.plan.data import Data, ValueType, written_out
from graphgear.plan.schema import Block, Branch, Code, Plan
from graphgear.plan.steps import Call, Run, Step

_MAX_WRITTEN_OUT = 16


def block_file(number: int) -> str:
    return f"block-{number:03}.onnx"


class TypeTable:
    """Numbers the types of one plan. `listed` is its `types`."""

    def __init__(self) -> None:
        self.listed: list[ValueType] = []
        self._numbers: dict[ValueType, int] = {}

    def number(self, type_: ValueType) -> int:
        if type_ not in self._numbers:
            self._numbers[type_] = len(self.listed)
            self.listed.append(type_)
        return self._numbers[type_]


def describe_block(
    number: int, block: BlockProgram, encoded: EncodedGraph, types: TypeTable, tally: WorkTally
) -> Block:
    """Its work is added to the tally."""
    census, main = block.census, block.program.main
    multiply_adds = tally.add_block(census)
    only_prepares = block.on_host and not census.heavy_nodes
    return Block(
        block_file(number),
        encoded.inputs,
        encoded.outputs,
        [types.number(value_type(value.type)) for value in main.parameters],
        [types.number(value_type(value.type)) for value in main.outputs],
        by_operator({op: len(nodes) for op, nodes in census.by_op.items()}),
        static=census.is_static,
        host=block.on_host,
        light=only_prepares or is_light(main, encoded.initializers.values(), multiply_adds),
    )


class CodeWriter:
    """Stores blocks and constants in the order in which the code first uses them.

    `store_block` is given a block's number in the partition, and returns its number in the plan.
    """

    def __init__(
        self, partition: Partition, weights: WeightFile, types: TypeTable, store_block: Callable[[int], int]
    ) -> None:
        self._partition = partition
        self._weights = weights
        self._types = types
        self._store_block = store_block
        self._written: dict[Routine, Code] = {}

    def plan(self) -> Plan:
        """The partition's plan with all its code and defaults. It lists no files yet."""
        partition, plan = self._partition, self._partition.plan
        codes = list(map(self.write, partition.gears))
        defaults = {name: self._data(constant) for name, constant in partition.defaults.items()}
        return replace(
            plan,
            inputs=[replace(port, default=defaults.get(port.name)) for port in plan.inputs],
            gears=[replace(gear, code=code) for gear, code in zip(plan.gears, codes)],
            fallback=plan.fallback and replace(plan.fallback, code=codes[-1]),
            sections=list(map(self.write, partition.sections)),
            types=self._types.listed,
            weights_bytes=self._weights.size,
            blocks=[],
            joined=[],
            checksums={},
        )

    def write(self, routine: Routine) -> Code:
        if routine not in self._written:
            self._written[routine] = self._code(routine)
        return self._written[routine]

    def _code(self, routine: Routine) -> Code:
        constants: dict[int, Data] = {}

        def store_constants(slots: Iterable[int | None]) -> None:
            for slot in slots:
                if slot is not None and slot in routine.constants and slot not in constants:
                    constants[slot] = self._data(routine.constants[slot])

        segments = []
        for segment in routine.segments:
            steps = []
            for step in segment.steps:
                steps.append(self._step(step))
                store_constants(step.inputs)
            end = segment.exit
            store_constants([end.condition] if isinstance(end, Branch) else end.values)
            segments.append(replace(segment, steps=steps))
        return Code(list(map(self._types.number, routine.slots)), constants, segments)

    def _step(self, step: Step) -> Step:
        if isinstance(step, Run):
            return replace(step, block=self._store_block(step.block))
        if isinstance(step, Call):
            for number in step.sections:
                self.write(self._partition.sections[number])
        return step

    def _data(self, constant: Constant) -> Data:
        tensor = constant.tensor
        dtype = numpy_dtype(tensor.dtype)
        if dtype.isbuiltin != 1:
            raise ModelError(
                f'the {dtype} constant "{constant.name}" would have to be fed to a block, which numpy cannot do',
                fix="Write one .onnx file instead of a bundle.",
            )
        if dtype.hasobject or (tensor.size <= _MAX_WRITTEN_OUT and dtype.kind in "biu"):
            return written_out(tensor.numpy())
        return Data(dtype.name, list(tensor.shape), self._weights.add(tensor))
