"""The table of lowerings: how each ONNX operation becomes standard operations."""

from collections.abc import Callable
from enum import Flag, auto
from typing import NamedTuple

from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.source import OLDEST_OPSET, Node

# Raises `Inexpressible`, or lets the builder refuse, if NNAPI has no exact form of this node.
Function = Callable[[GraphWriter, Node], None]


class Trait(Flag):
    NONE = 0
    INTEGERS = auto()  # right for plain 8-bit integers, which NNAPI holds as quantized values
    QUANTIZED = auto()  # right for quantized values, in place of the nodes that convert them
    OWN_SCALES = auto()  # sees to the scales of 8-bit values itself
    NARROWS = auto()  # right for int64 values as int32, where all of them fit
    MOVES = INTEGERS | QUANTIZED


class Lowering(NamedTuple):
    function: Function
    traits: Trait
    since: int  # a node from before this opset is first converted to it


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    *ops: str, traits: Trait = Trait.NONE, since: int = OLDEST_OPSET
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(ops, Lowering(function, traits, since)))
        return function

    return register
