"""Checking the plain maps and lists that msgpack, JSON and TOML decode to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import NoneType
from typing import Any, TypeVar

from nncli.errors import BadData, suggest

T = TypeVar("T")
Fields = dict[str, Any]


class Record:
    """The keys that a map must and may have, with the kinds of value that each takes."""

    def __init__(self, required: Mapping[str, Any], **optional: Any) -> None:
        self._required = required.keys()
        self._kinds = {
            key: kinds if isinstance(kinds, tuple) else (kinds,)
            for key, kinds in {**required, **optional}.items()
        }
        self.keys = self._kinds.keys()

    def check(self, fields: Any) -> Fields:
        require_kind("it", fields, (dict,))
        for key, value in fields.items():
            if key not in self._kinds:
                fix = suggest(str(key), self._kinds) or f"the keys are {', '.join(self._kinds)}"
                raise BadData(f"unknown key {key!r:.60}", fix)
            require_kind(key, value, self._kinds[key])
        if not self._required <= fields.keys():
            raise BadData(f"{min(self._required - fields.keys())} is missing")
        return dict(fields)


_KIND_NAMES = {
    bool: "a boolean",
    bytes: "binary data",
    dict: "a map",
    float: "a number",
    int: "an integer",
    list: "an array",
    NoneType: "nil",
    str: "a string",
}


def require_kind(what: str, value: object, kinds: tuple[type, ...]) -> None:
    if type(value) not in kinds:  # isinstance would accept a boolean as an integer
        found = _KIND_NAMES.get(type(value), f"of type {type(value).__name__}")
        raise BadData(f"{what} is {found}, but must be {_KIND_NAMES[kinds[0]]}")


def items_of(what: str, items: list[Any], *kinds: type) -> tuple[Any, ...]:
    for item in items:
        if type(item) not in kinds:
            require_kind(f"an item of {what}", item, kinds)
    return tuple(items)


def read_each(what: str, items: Sequence[Any], read: Callable[[Any], T]) -> list[T]:
    results: list[T] = []
    try:
        results.extend(map(read, items))
    except BadData as error:
        error.locate(f"{what} {len(results)}")
        raise
    return results


@contextmanager
def within(place: str) -> Iterator[None]:
    """Adds this place to the front of any error that is raised inside the block."""
    try:
        yield
    except BadData as error:
        error.locate(place)
        raise
