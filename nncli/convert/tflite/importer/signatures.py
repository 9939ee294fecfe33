"""Choosing the subgraph to import, and naming its inputs and outputs."""

from typing import NamedTuple

from nncli.convert.tflite.format.schema import Table, text
from nncli.errors import BadData, shortened, suggest

MOST_LISTED = 8


class Edge(NamedTuple):
    """An input or output of a subgraph."""

    tensor: int
    alias: str  # its name in the signature, if it has one


class EntryPoint(NamedTuple):
    subgraph: int
    signature: str
    inputs: list[Edge]
    outputs: list[Edge]
    other_signatures: list[str]


def entry_point(model: Table, key: str | None) -> EntryPoint:
    """The subgraph of the signature with this key. Without a key, the first subgraph."""
    signatures = {text(each.signatureKey): each for each in reversed(model.signatureDefs)}
    keys = list(reversed(signatures))
    if key is None:
        chosen = next((key for key in keys if not signatures[key].subgraphIndex), None)
    elif key in signatures:
        chosen = key
    else:
        fix = f"its signatures are {list_keys(keys)}" if keys else "leave out --signature"
        raise BadData(f'the model has no signature "{key}"', suggest(key, keys) or fix)

    signature = signatures.get(chosen) if chosen is not None else None
    index = signature.subgraphIndex if signature else 0
    subgraph = model.subgraphs[index]
    inputs, _ = _named(subgraph.inputs, signature.inputs if signature else [])
    outputs, further = _named(subgraph.outputs, signature.outputs if signature else [])
    if key is not None:  # a signature may give fewer outputs than its subgraph, or other ones
        outputs = [edge for edge in outputs if edge.alias] + further
    others = [other for other in keys if other != chosen]
    return EntryPoint(index, chosen or "", inputs, outputs, others)


def _named(tensors: list[int], maps: list[Table]) -> tuple[list[Edge], list[Edge]]:
    """The tensors in the subgraph's order, and the signature's entries that none of them took."""
    names: dict[int, list[str]] = {}
    for entry in maps:
        names.setdefault(entry.tensorIndex, []).append(text(entry.name))
    edges = [Edge(index, names[index].pop(0) if names.get(index) else "") for index in tensors]
    return edges, [Edge(index, name) for index, rest in names.items() for name in rest]


def list_keys(keys: list[str]) -> str:
    return ", ".join(map(shortened, keys[:MOST_LISTED])) + ", …" * (len(keys) > MOST_LISTED)
