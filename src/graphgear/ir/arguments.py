"""Refusing a wrong argument before anything is changed. What is right is read from the function's annotations."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from numbers import Integral
from types import NoneType, UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin, get_type_hints

from graphgear.core.graph import Node, Value
from graphgear.core.program import Program
from graphgear.errors import EditError, UsageError

_Check: TypeAlias = Callable[[Any], Any]
"""It returns its argument, with an iterator read into a list, or raises `_Wrong`."""


class _Wrong(Exception):
    def __init__(self, given: object, wanted: str) -> None:
        self.given, self.wanted = given, wanted


class Arguments:
    """The checks of one function. Annotations other than classes, unions and containers let anything pass."""

    def __init__(self, function: Callable[..., Any]) -> None:
        hints, parameters = get_type_hints(function), inspect.signature(function).parameters.values()
        self._function = function.__name__
        self._checks = {name: _check_of(hint) for name, hint in hints.items()}
        self._positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._keywords = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")

    def checked(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        names = self._positional + [self._rest] * (len(args) - len(self._positional))
        by_name = {name: self._one(name, item) if name in self._keywords else item for name, item in kwargs.items()}
        return list(map(self._one, names, args)), by_name

    def _one(self, name: str, given: Any) -> Any:
        try:
            return self._checks[name](given) if name in self._checks else given
        except _Wrong as wrong:
            raise _refusal(f'"{name}" of {self._function}', wrong) from None


def require_kind(given: object, annotation: Any, what: str) -> None:
    try:
        _check_of(annotation)(given)
    except _Wrong as wrong:
        raise _refusal(what, wrong) from None


def require_choice(given: object, choices: Any, what: str) -> None:
    """`choices` is a `Literal`."""
    if not isinstance(given, str) or given not in get_args(choices):
        raise UsageError(f'there is no {what} "{given}"', fix=f"Choose from: {', '.join(get_args(choices))}.")


@cache
def _check_of(annotation: Any) -> _Check:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Sequence, Iterable):
        item = _check_of(parts[0])
        return lambda given: list(map(item, _items(given)))
    if origin is tuple:
        pair = _check_of(Sequence[parts[0]])  # type: ignore[valid-type]
        return lambda given: _of_length(pair(given), len(parts))
    if origin is Mapping:
        key, item = map(_check_of, parts)
        return lambda given: {key(k): item(v) for k, v in _instance(given, Mapping).items()}
    if origin in (Union, UnionType) and len(parts) == 2 and parts[1] is NoneType:
        present = _check_of(parts[0])
        return lambda given: None if given is None else present(given)
    classes = parts if origin in (Union, UnionType) else (annotation,)
    if all(isinstance(each, type) and each is not Any and each is not bool for each in classes):
        accepted = (*classes, Integral) if int in classes else classes
        return lambda given: given if isinstance(given, accepted) else _instance(given, *classes)
    return lambda given: given


def _instance(given: Any, *classes: Any) -> Any:
    if not isinstance(given, classes):
        raise _Wrong(given, " or ".join("None" if each is NoneType else each.__name__ for each in classes))
    return given


def _items(given: Any) -> Iterable[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        raise _Wrong(given, "list")
    return given


def _of_length(items: list[Any], length: int) -> tuple[Any, ...]:
    if len(items) != length:
        raise _Wrong(items, f"a tuple of {length}")
    return tuple(items)


def _refusal(what: str, wrong: _Wrong) -> EditError:
    given, fix = wrong.given, ""
    if isinstance(given, Node) and "Value" in wrong.wanted:
        fix = "Pass the node's output."
    elif isinstance(given, Value) and "Node" in wrong.wanted:
        fix = "Pass the value's producer, or one of its users."
    elif isinstance(given, Program) and "Graph" in wrong.wanted:
        fix = "Pass the program's main."
    elif "Value" in wrong.wanted or "Constant" in wrong.wanted:
        fix = "A number or an array becomes a value with ir.constant."
    return EditError(f"{what} was given {type(given).__name__} where it needs {wrong.wanted}", fix=fix)
