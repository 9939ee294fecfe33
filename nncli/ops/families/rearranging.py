"""Operations that put the same elements in another order."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from nncli.model import Dims
from nncli.ops.arguments import (
    F16,
    F32,
    FL3,
    FL4,
    FL7,
    Q8,
    Q8_SIGNED,
    UP_TO_4,
    Image,
    Int,
    Ints,
    Sizes,
    Tensor,
)
from nncli.ops.common.movement import (
    MOVED_SINCE_FL1,
    MOVED_SINCE_FL2,
    Movement,
    divided,
    moved_since,
    require_length,
)
from nncli.ops.common.window import LAYOUT
from nncli.ops.declaration import Kernel, Need, operation, rule
from nncli.ops.families.padding import padded_dims, zero_point_need
from nncli.ops.traits import Trait
from nncli.ops.violation import Violation


@operation("TRANSPOSE", code=37)
class Transpose(Movement):
    """Permutes the axes. Without perm, transposes a matrix."""

    inputs = (Tensor("x", "T", rank=UP_TO_4), Ints("perm", optional=True))
    types = MOVED_SINCE_FL2
    accepts_empty = True
    traits = Trait.REARRANGES

    @property
    def order(self) -> list[int]:
        return [1, 0] if self.perm is None else self.perm

    @rule
    def perm_is_permutation(self) -> None:
        """perm names each axis once, and may be omitted only for rank 2."""
        if sorted(self.order) != list(range(self.x.rank)):
            given = "omitted" if self.perm is None else self.perm
            raise Violation(f"perm is {given}, but must order the axes 0 to {self.x.rank - 1}")

    def shape(self) -> Dims:
        return tuple(self.x.extent(axis) for axis in self.order)

    def kernel(self) -> Kernel:
        order = self.order
        return lambda x: x.transpose(order)


@operation("REVERSE", code=105)
class Reverse(Movement):
    """Reverses x along one axis."""

    inputs = (Tensor("x", "T", rank=range(1, 9)), Ints("axes", min=0))
    types = moved_since(FL7)
    traits = Trait.REARRANGES

    @rule
    def one_axis(self) -> None:
        """axes holds exactly one axis of x."""
        if len(self.axes) != 1:
            raise Violation(f"axes is {self.axes}, but must hold exactly one axis")
        self.x.axis(self.axes[0])

    def shape(self) -> Dims:
        return self.x.dims

    def kernel(self) -> Kernel:
        axes = self.axes
        return lambda x: np.flip(x, axes)


@operation("CHANNEL_SHUFFLE", code=46)
class ChannelShuffle(Movement):
    """Cuts an axis into groups, and interleaves them."""

    inputs = (Tensor("x", "T", rank=UP_TO_4), Int("groups", min=1), Int("axis"))
    types = {FL3: [F32, F16, Q8], FL4: [Q8_SIGNED]}
    traits = Trait.REARRANGES

    def shape(self) -> Dims:
        divided(f"axis {self.axis} of x", self.x.extent(self.axis), "groups", self.groups)
        return self.x.dims

    def kernel(self) -> Kernel:
        dims, axis = self.x.dims, self.x.axis(self.axis)
        grouped = (*dims[:axis], self.groups, -1, *dims[axis + 1 :])
        return lambda x: x.reshape(grouped).swapaxes(axis, axis + 1).reshape(dims)


class BlockMove(Movement):
    outputs = (Image("y", "T"),)
    traits = Trait.REARRANGES

    @property
    @abstractmethod
    def regrouping(self) -> tuple[Dims, Dims]:
        """The shape that x is split into, and the order that those axes then take."""

    def kernel(self) -> Kernel:
        (split, order), dims = self.regrouping, self.y.dims
        return lambda x: x.reshape(split).transpose(order).reshape(dims)


@operation("DEPTH_TO_SPACE", code=5)
class DepthToSpace(BlockMove):
    """Spreads each pixel's channels over a square block of pixels."""

    inputs = (Image("x", "T"), Int("block_size", min=1), LAYOUT)
    types = MOVED_SINCE_FL1

    def shape(self) -> Dims:
        (batch, height, width, depth), block = self.x.dims, self.block_size
        depth = divided("the depth of x", depth, "block_size²", block * block)
        return batch, height * block, width * block, depth

    @property
    def regrouping(self) -> tuple[Dims, Dims]:
        block = self.block_size
        return (*self.x.dims[:3], block, block, self.y.extent(3)), (0, 1, 3, 2, 4, 5)


@operation("SPACE_TO_DEPTH", code=26)
class SpaceToDepth(BlockMove):
    """Gathers each square block of pixels into one pixel's channels."""

    inputs = (Image("x", "T"), Int("block_size", min=1), LAYOUT)
    types = MOVED_SINCE_FL1

    def shape(self) -> Dims:
        (batch, height, width, depth), block = self.x.dims, self.block_size
        rows = divided("the height of x", height, "block_size", block)
        columns = divided("the width of x", width, "block_size", block)
        return batch, rows, columns, depth * block * block

    @property
    def regrouping(self) -> tuple[Dims, Dims]:
        (batch, rows, columns, _), block = self.y.dims, self.block_size
        return (batch, rows, block, columns, block, self.x.extent(3)), (0, 1, 3, 2, 4, 5)


class BatchBlockMove(BlockMove):
    types = MOVED_SINCE_FL2

    @rule
    def two_block_sizes(self) -> None:
        """block_size is [height, width]."""
        require_length("block_size", self.block_size, 2, "one for each spatial axis")


@operation("BATCH_TO_SPACE_ND", code=29)
class BatchToSpace(BatchBlockMove):
    """Interleaves images of the batch into blocks of pixels."""

    inputs = (Image("x", "T"), Ints("block_size", min=1), LAYOUT)

    def shape(self) -> Dims:
        (batch, height, width, depth), (tall, wide) = self.x.dims, self.block_size
        batch = divided("the batch of x", batch, "the block's area", tall * wide)
        return batch, height * tall, width * wide, depth

    @property
    def regrouping(self) -> tuple[Dims, Dims]:
        return (*self.block_size, self.y.extent(0), *self.x.dims[1:]), (2, 3, 0, 4, 1, 5)


@operation("SPACE_TO_BATCH_ND", code=33)
class SpaceToBatch(BatchBlockMove):
    """Pads the images with real zeros, and makes an image of each position within a block."""

    inputs = (Image("x", "T"), Ints("block_size", min=1), Sizes("paddings", rank=2, min=0), LAYOUT)
    traits = Trait.COPIES

    @property
    def widths(self) -> list[list[int]]:
        require_length("paddings", self.paddings, 2, "one for each spatial axis")
        return [[0, 0], *self.paddings, [0, 0]]

    def needs(self) -> Iterator[Need]:
        """A zero point other than 0 needs feature level 3."""
        return zero_point_need(self.x)

    def shape(self) -> Dims:
        batch, height, width, depth = padded_dims(self.x, self.widths)
        tall, wide = self.block_size
        rows = divided("the padded height", height, "the block's height", tall)
        columns = divided("the padded width", width, "the block's width", wide)
        return batch * tall * wide, rows, columns, depth

    @property
    def regrouping(self) -> tuple[Dims, Dims]:
        (_, rows, columns, depth), (tall, wide) = self.y.dims, self.block_size
        return (self.x.extent(0), rows, tall, columns, wide, depth), (2, 4, 0, 1, 3, 5)

    def kernel(self) -> Kernel:
        regroup, widths, zero = super().kernel(), self.widths, self.x.zero_point
        return lambda x: regroup(np.pad(x, widths, constant_values=zero))
