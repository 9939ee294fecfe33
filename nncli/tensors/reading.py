"""From `[NAME=]FILE` and `[NAME=]LITERAL` arguments to stored values in model order."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncli.errors import BadData
from nncli.files import PathLike, reading
from nncli.model import Array, Graph, Operand
from nncli.ops import STANDARD, Catalog
from nncli.tensors.destination import (
    Bundle,
    Destination,
    TensorSource,
    input_destinations,
    output_destinations,
)
from nncli.tensors.formats import is_standard_input, is_tensor_file, open_file
from nncli.tensors.media import Media, warn_of_changed_clips
from nncli.tensors.naming import listed, positional_keys, split_name, unknown_name
from nncli.tensors.nested import open_json
from nncli.tensors.options import DEFAULTS, ReadOptions
from nncli.tensors.random import random_inputs
from nncli.tensors.table import open_table
from nncli.tensors.text import parse_number

OMITTED = "none"


class _Given(NamedTuple):
    origin: str  # for messages
    source: TensorSource | None

    def read(self, destination: Destination, options: ReadOptions) -> Array | None:
        with reading(self.origin):
            return None if self.source is None else self.source(destination, options)


def read_inputs(
    arguments: Sequence[str],
    graph: Graph,
    catalog: Catalog = STANDARD,
    options: ReadOptions = DEFAULTS,
    *,
    seed: int | None = None,
    media: Media | None = None,
    defaults: Mapping[str, Array] | None = None,
) -> list[Array | None]:
    """Reads a model's inputs. An omitted one is None. With `seed`, missing ones are random.

    `media` receives each photo and sound clip. Without it, a clip that does not fit gets a warning.
    """
    destinations = input_destinations(graph, catalog)
    given = _assign(arguments, graph.input_aliases, "input")
    arrays: dict[int, Array | None] = {}
    found: Media = {} if media is None else media
    for position, destination in enumerate(destinations):
        if destination.name in given:
            arrays[position] = given[destination.name].read(destination, options)
            found |= destination.media
        elif defaults and destination.name in defaults:
            arrays[position] = defaults[destination.name]
        elif seed is None:
            raise BadData(
                f"{destination} ({destination.operand.describe()}) is missing",
                f"add --input {destination.name}=FILE",
            )
    if media is None:
        warn_of_changed_clips(found)
    if seed is None:
        return list(arrays.values())
    return random_inputs(graph, catalog, seed, options, arrays)


def read_expected(
    arguments: Sequence[str],
    outputs: Mapping[str, Array],
    graph: Graph,
    catalog: Catalog = STANDARD,
    options: ReadOptions = DEFAULTS,
) -> dict[str, Array]:
    """Reads the expected values of some of a run's `outputs`, in the same types and shapes."""
    given = _assign(arguments, graph.output_aliases, "output")
    expected = {}
    for destination in output_destinations(graph, catalog):
        if destination.name in given:
            actual = replace(destination.operand, shape=outputs[destination.name].shape)
            array = given[destination.name].read(replace(destination, operand=actual), options)
            if array is not None:
                expected[destination.name] = array
    return expected


def read_tensor(
    path: PathLike,
    name: str,
    operand: Operand,
    catalog: Catalog = STANDARD,
    options: ReadOptions = DEFAULTS,
) -> Array:
    """One operand's stored values, from a file of its own or one that holds it by name."""
    with reading(path):
        source = _pick(open_file(path), name)
        if source is None:
            raise BadData(f'it omits "{name}"')
        return source(Destination("tensor", name, operand, catalog.dtype(operand)), options)


def _assign(arguments: Sequence[str], aliases: Mapping[str, str], role: str) -> dict[str, _Given]:
    """Assigns arguments to tensors: named ones by name, and the others to the rest in order."""
    known, names = list(aliases), list(dict.fromkeys(aliases.values()))
    named: list[tuple[str, _Given]] = []
    unnamed: list[_Given] = []
    for argument in arguments:
        name, text = _split(argument, known, role)
        is_literal = _is_literal(text)
        origin = f"{argument:.60}" if is_literal else text
        with reading(origin):
            content = _open_literal(text) if is_literal else open_file(text)
            if name is not None:
                spellings = [other for other in known if aliases[other] == aliases[name]]
                named.append((aliases[name], _Given(origin, _pick(content, name, *spellings))))
            elif not isinstance(content, Mapping):
                unnamed.append(_Given(origin, content))
            elif content.keys().isdisjoint(known) and (keys := _keys_in_order(content, names)):
                unnamed += [_Given(origin, content[key]) for key in keys]
            else:
                for key, source in content.items():
                    if key not in aliases:
                        raise unknown_name(role, key, known)
                    named.append((aliases[key], _Given(origin, source)))

    assigned: dict[str, _Given] = {}
    for name, given in named:
        if name in assigned:
            origins = f"{assigned[name].origin} and {given.origin}"
            raise BadData(f'{role} "{name}" is given twice: by {origins}')
        assigned[name] = given
    free = [name for name in names if name not in assigned]
    if len(unnamed) > len(free):
        count = len(named) + len(unnamed)
        raise BadData(f"{count} {role}s are given, but the model has {len(names)}: {listed(names)}")
    return assigned | dict(zip(free, unnamed, strict=False))


def _split(argument: str, names: Sequence[str], role: str) -> tuple[str | None, str]:
    # Not pathlib: it raises where a literal is too long to be a file's name.
    exists = os.path.exists
    name, text = split_name(argument, names)
    if exists(argument) and not exists(text):
        return None, argument
    if name is None and not exists(argument) and (guess := re.match(r"([^\[{=]+)=(.*)", argument)):
        is_path = re.search(r"[/\\]", guess[1]) and not (exists(guess[2]) or _is_literal(guess[2]))
        if not is_path:
            raise unknown_name(role, guess[1], names)
    if not text:
        raise BadData(f'"{argument}" gives neither a file nor a value')
    return name, text


def _is_literal(text: str) -> bool:
    if is_standard_input(text) or is_tensor_file(text):
        return False
    first = re.split(r"[,;\s]", text.strip())[0]
    return text.lower() == OMITTED or first[:1] in ("[", "{") or parse_number(first) is not None


def _open_literal(text: str) -> TensorSource | Bundle | None:
    if text.lower() == OMITTED:
        return None
    data = text.strip().encode(errors="replace")
    return open_json(data) if data[:1] in b"[{" else open_table(data)


def _keys_in_order(bundle: Bundle, names: Sequence[str]) -> list[str]:
    """An archive's keys, if they go by position: arr_0, arr_1, or a lone key for a lone tensor."""
    if not bundle:
        raise BadData("it holds no tensors")
    if len(bundle) == len(names) == 1:
        return list(bundle)
    keys = positional_keys(len(bundle))
    return keys if bundle.keys() == set(keys) else []


def _pick(content: TensorSource | Bundle | None, name: str, *aliases: str) -> TensorSource | None:
    if not isinstance(content, Mapping):
        return content
    for key in (name, *aliases):
        if key in content:
            return content[key]
    if len(content) != 1:
        raise BadData(f'it has no "{name}" among its {len(content)} tensors: {listed([*content])}')
    return next(iter(content.values()))
