"""Standard operations without NNAPI's limits on ranks and types. Each keeps its name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nncli import limits
from nncli.model import TENSOR_INT64 as I64
from nncli.model import Dims, OperandType, Type
from nncli.ops import extra
from nncli.ops.arguments import B8, F16, F32, FL3, I32, Q8, Q8_SIGNED, Element, Sizes, Tensor
from nncli.ops.catalog import STANDARD
from nncli.ops.common.broadcast import broadcast_shapes
from nncli.ops.common.movement import require_length
from nncli.ops.declaration import Need, Op, operation, rule
from nncli.ops.families import linear, resize
from nncli.ops.signature import as_row

Row = Type | tuple[Type, ...]

EVERY_TYPE: list[Type] = [F32, F16, I32, I64, B8, Q8, Q8_SIGNED]
INTEGERS: list[Row] = [I32, I64]


def _each(names: str, rows: Sequence[Row]) -> dict[str, Sequence[Row]]:
    return dict.fromkeys(names.split(), rows)


# The types that each takes beside those of the standard operation.
MORE_TYPES = {
    **_each("RESHAPE EXPAND_DIMS SQUEEZE TRANSPOSE REVERSE TILE PAD MIRROR_PAD", EVERY_TYPE),
    **_each("CONCATENATION PACK SPLIT SLICE STRIDED_SLICE GATHER", EVERY_TYPE),
    **_each("ADD SUB MUL DIV ABS NEG MAXIMUM MINIMUM", INTEGERS),
    **_each("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", INTEGERS),
    **_each("REDUCE_SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN", INTEGERS),
    "PAD_V2": [(type, OperandType.INT32) for type in (I32, I64, B8)],
    "CAST": [pair for type in (F32, F16, I32, Q8, Q8_SIGNED) for pair in ((B8, type), (type, B8))]
    + [pair for type in (F32, F16, I32, Q8) for pair in ((Q8_SIGNED, type), (type, Q8_SIGNED))],
}


class BroadcastingMatMul(linear.BatchMatMul):
    """BATCH_MATMUL of any rank, in which the axes before the last two broadcast."""

    inputs = tuple(
        replace(each, rank=range(2, limits.RANK + 1)) if isinstance(each, Tensor) else each
        for each in linear.BatchMatMul.inputs
    )

    @rule
    def same_batch(self) -> None:
        """a and b broadcast before their last two extents."""
        broadcast_shapes(self.a.dims[:-2], self.b.dims[:-2])

    @property
    def batch_dims(self) -> Dims:
        return broadcast_shapes(self.a.dims[:-2], self.b.dims[:-2])


class ResizeToSize(resize.Resize):
    def output_extent(self, axis: int) -> int:
        require_length("size", self.size, 2, "a height and a width")
        size: list[int] = self.size
        return size[axis - resize.ROWS]

    def needs(self) -> Iterator[Need]:
        return iter(())


def _with_size(standard: type[Op]) -> tuple[Element, ...]:
    return tuple(Sizes("size", min=1) if each is resize.SIZE else each for each in standard.inputs)


class BilinearToSize(ResizeToSize, resize.ResizeBilinear):
    """RESIZE_BILINEAR to a size, [height, width], that an operation can compute."""

    inputs = _with_size(resize.ResizeBilinear)


class NearestToSize(ResizeToSize, resize.ResizeNearestNeighbor):
    """RESIZE_NEAREST_NEIGHBOR to a size, [height, width], that an operation can compute."""

    inputs = _with_size(resize.ResizeNearestNeighbor)


def _widened(name: str) -> type[Op]:
    standard = STANDARD.declaration(name)
    rows = [tuple(row.types.values()) for row in standard.signature.rows]
    rows += map(as_row, MORE_TYPES.get(name, ()))
    members = {
        "__doc__": f"{name}, for {'more types and ' * (name in MORE_TYPES)}any rank.",
        "__module__": __name__,
        "inputs": tuple(
            replace(each, rank=None) if isinstance(each, Tensor) else each
            for each in standard.inputs
        ),
        "types": {FL3: list(dict.fromkeys(rows))},
    }
    return type(name, (standard,), members)


def _declarations() -> Iterator[type[Op]]:
    own = {each.name: each for each in (BroadcastingMatMul, BilinearToSize, NearestToSize)}
    for name, code in extra.WIDENED.items():
        declaration = operation(name, code.code)(own.get(name) or _widened(name))
        # Rules about what a model declares only keep Android's own executor from failing.
        declaration.all_rules = tuple(r for r in declaration.all_rules if not r.as_declared)
        yield declaration


# The catalog and pickle both look for a declaration among the names of its module.
globals().update({each.__name__: each for each in _declarations()})
