"""Real requests to a model: checked against its inputs, and measured."""

import warnings
from collections.abc import Iterator

import numpy as np

from graphgear.base.name_groups import list_names
from graphgear.compiler.frontend.dimensions import confirmed_dimensions, declared_dimensions
from graphgear.compiler.pipeline import compile as compile_model
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import GraphgearError, ShapeError, UsageError
from graphgear.files.request_files import Feeds, Requests, request_readers
from graphgear.plan.schema import Dimension
from graphgear.traffic.choice import GearChoice, choose_with_room

_AS_FED = "Save the arrays just as the model is fed them."


class RealRequests:
    def __init__(self, program: Program, requests: Requests, gears: int) -> None:
        self.gears = gears
        """The most to choose, also for each inner size."""
        self._readers = list(request_readers(requests))
        if not self._readers:
            raise UsageError("there is no request", fix="Give at least one.")
        main = program.main
        self._shapes = [_shapes(main, feeds, f"request {number}") for number, feeds in enumerate(self, 1)]
        self._dimensions = confirmed_dimensions(main, self._shapes).independent
        self.sizes = [
            {each.name: shapes[name][axis] for each in self._dimensions for name, axis in each.places[:1]}
            for shapes in self._shapes
        ]
        """Those of the free dimensions in each request."""
        if self._dimensions != declared_dimensions(main).independent:
            # A request contradicts the names in the model, and either may be wrong.
            odd = (each for each in self._shapes if confirmed_dimensions(main, [each]) != declared_dimensions(main))
            self._check_sizes(program, next(odd, self._shapes[0]))
        self._check_sizes(program, self._shapes[0])

    def __iter__(self) -> Iterator[Feeds]:
        return (read() for read in self._readers)

    def choice(self, *, room: bool = True) -> GearChoice:
        """The room is for the sizes that vary. If none does but a batch, it is for all others too."""
        varying = {name for name in self.sizes[0] if len({sizes[name] for sizes in self.sizes}) > 1}
        extents = {each.name for each in self._dimensions if not looks_like_batch(each)}
        extents -= {name for name in extents - varying if self.sizes[0][name] == 1}  # As the batch of a state is.
        growing = varying if varying & extents else varying | extents
        return choose_with_room(self.sizes, self.gears, growing if room else ())

    def common_shape(self, name: str) -> list[int]:
        """That of an input for which the model declares no rank, so that its axes have no names."""
        first, *others = (shapes.get(name) for shapes in self._shapes)
        if first is None or any(shape != first for shape in others):
            raise UsageError(
                f'the model declares no shape for "{name}", and the requests do not agree on one',
                fix="List the gears yourself, with --input-shape and --dynamic-dims.",
            )
        return first

    def _check_sizes(self, program: Program, shapes: dict[str, list[int]]) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                compile_model(program, [shapes])
        except ShapeError as error:
            raise UsageError(
                f"the model cannot run at the shapes of request {self._shapes.index(shapes) + 1}: {error.cause}",
                fix=_AS_FED,
            ) from error
        except GraphgearError:
            pass  # The request is not the cause, and the suggested command will name what is.


def looks_like_batch(dimension: Dimension) -> bool:
    return "batch" in dimension.name.casefold() or any(axis == 0 for _, axis in dimension.places)


def _shapes(main: Graph, feeds: Feeds, label: str) -> dict[str, list[int]]:
    """Those of the tensors that must be fed."""
    names = [parameter.name for parameter in main.parameters]
    fix = f"Give an array for each input of the model: {list_names(names)}."
    for name in feeds:
        if name not in names:
            raise UsageError(f'{label} has "{name}", which is no input', fix=fix)
    shapes = {}
    for parameter in main.parameters:
        if not isinstance(parameter.type, TensorType) or parameter.default is not None:
            continue
        if parameter.name not in feeds:
            raise UsageError(f'{label} lacks the input "{parameter.name}"', fix=fix)
        shape = shapes[parameter.name] = list(np.shape(feeds[parameter.name]))
        dims = shape if parameter.type.dims is None else parameter.type.dims
        if len(shape) != len(dims) or any(isinstance(dim, int) and dim != size for dim, size in zip(dims, shape)):
            raise UsageError(
                f'{label} has the shape {shape} for "{parameter.name}", but the model takes {parameter.type}',
                fix=_AS_FED,
            )
    return shapes
