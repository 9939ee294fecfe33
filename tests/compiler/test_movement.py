import numpy as np
import pytest

import nncli
from nncli.compiler.ir.views import Role
from nncli.errors import NnapiError
from nncli.ops import extra
from tests.compiler.harness import F32, I32, S8, U8, Net, kinds, on_each_target


def random_step(net, x, earlier):
    """Something to do to a tensor of rank 4, to stir views, fusion and placement together."""
    rng, dims = net.rng, x.operand.dims
    axis = int(rng.integers(4))
    alike = [y for y in earlier if y.operand.dims == dims]
    other = alike[rng.integers(len(alike))]
    widths = rng.integers(0, 2, (4, 2))
    conv = {"padding": "SAME", "nchw": bool(rng.integers(2))}
    depth = dims[1 if conv["nchw"] else 3]
    bounds = {"begin": [0] * 4, "end": [0] * 4, "begin_mask": 15, "end_mask": 15}
    steps = [
        lambda: net.add("TRANSPOSE", x, perm=rng.permutation(4)),
        lambda: net.add("RESHAPE", x, new_shape=rng.permutation(dims)),
        lambda: net.add("STRIDED_SLICE", x, strides=rng.choice([1, 1, 1, 2, -1], 4), **bounds),
        lambda: net.add("SLICE", x, begin=[n // 3 for n in dims], size=[-1] * 4),
        lambda: net.add("PAD", x, paddings=widths),
        lambda: net.add("PAD_V2", x, paddings=widths, value=3.0 if net.type is F32 else 3),
        lambda: net.add("MIRROR_PAD", x, paddings=widths, mode="SYMMETRIC"),
        lambda: net.add("CONCATENATION", x, other, axis=axis),
        lambda: net.add("TILE", x, multiples=rng.integers(1, 3, 4)),
        lambda: net.add("REVERSE", x, axes=[axis]),
        lambda: net.add("GATHER", x, rng.integers(0, dims[axis], 3), axis=axis),
        lambda: net.add("RELU", x),
        lambda: net.add("SUB", x, other),
        lambda: net.add("ADD", x, net.add("MEAN", other, axes=[axis], keep_dims=1)),
        lambda: net.add("MAX_POOL_2D", x, filter_w=2, filter_h=3, **conv),
        lambda: net.weighted("CONV_2D", x, (5, 1, 1, depth), **conv),
        lambda: net.weighted("CONV_2D", x, (9, 3, 3, depth), **conv),
        lambda: net.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, depth), **conv),
    ]
    return steps[rng.integers(len(steps))]()


def check_random_chain(target, seed):
    net = Net([F32, U8, S8][seed % 3], seed)
    tensors = [net.feed(net.rng.integers(1, 7, 4).tolist())]
    while len(tensors) < 9 and np.prod(tensors[-1].operand.dims) < 20_000:
        tensors.append(random_step(net, tensors[-1], tensors))
    net.check(target, *dict.fromkeys([tensors[-1], tensors[net.rng.integers(1, len(tensors))]]))


@on_each_target
@pytest.mark.parametrize("seed", range(30))
def test_random_chains(target, seed):
    check_random_chain(target, seed)


@pytest.mark.slow
@on_each_target
def test_many_random_chains(target):
    for seed in range(100, 1100):
        check_random_chain(target, seed)


@on_each_target
@pytest.mark.parametrize("nchw", [False, True])
def test_block_moves(target, nchw):
    net = Net(U8)
    x = net.feed((4, 8, 4, 12))
    square = [
        net.add(name, x, block_size=2, nchw=nchw) for name in ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
    ]
    net.check(
        target,
        *square,
        net.add("BATCH_TO_SPACE_ND", x, block_size=[2, 2], nchw=nchw),
        net.add("SPACE_TO_BATCH_ND", x, block_size=[2, 1], paddings=[[1, 1], [0, 3]], nchw=nchw),
        net.add("CHANNEL_SHUFFLE", x, groups=4, axis=1 if nchw else 3),
        net.add("PACK", *net.add_many("SPLIT", x, axis=1, count=2, outputs=2), axis=2),
        net.add("MIRROR_PAD", x, paddings=[[0, 0], [3, 0], [1, 3], [0, 2]], mode="REFLECT"),
    )


@on_each_target
def test_a_scatter_is_made_in_the_output(target):
    net = Net()
    indices = net.feed((2, 1), I32, value=[[3], [0]])
    named = {"combination": "ADD", "wraps": False}
    y = net.add(extra.SCATTER_ND, net.feed((5, 9)), indices, net.feed((2, 9)), **named)
    last = net.check(target, y).program.layers[-1]
    assert (last.output.buffer.role, last.is_copy) == (Role.OUTPUT, False)
    net = Net()
    y = net.add(extra.SCATTER_ND, net.feed((5, 9)), [[3], [0]], net.feed((2, 9)), **named)
    net.check(target, y, net.add("RESHAPE", y, new_shape=[45]), net.add("NEG", y))


@on_each_target
def test_concatenation_is_made_in_place(target):
    net = Net()
    x = net.feed((1, 6, 6, 4))
    branches = [net.weighted("CONV_2D", x, (n, 1, 1, 4), padding="SAME") for n in (3, 17)]
    y = net.add("CONCATENATION", *branches, axis=3)
    y = net.weighted("CONV_2D", y, (4, 3, 3, 20), padding="SAME")
    assert kinds(net.check(target, y)) == ["matmul"] * 3


@on_each_target
def test_indices_that_arrive_at_run_time(target):
    net = Net(S8)
    x = net.feed((3, 5, 19))
    indices = net.feed((2, 2), I32, value=[[4, 0], [2, 2]])
    net.check(target, *(net.add("GATHER", x, indices, axis=axis) for axis in (1, 2)))


@pytest.mark.parametrize("index", [-1, 5, 2**31 - 1])
def test_an_index_out_of_range_fails_as_on_the_reference(index):
    net = Net()
    model = net.model(net.add("GATHER", net.feed((5, 3)), net.feed((2,), I32, value=[0, index])))
    with pytest.raises(NnapiError, match=f"is {index}, .* 0 to 4"):
        nncli.compile(model, ["cpu-jit"]).run(net.values)
