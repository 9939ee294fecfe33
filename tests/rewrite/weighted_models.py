"""Float models with weights that are worth storing in fewer bits."""

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

import nncli
from nncli.ops.arguments import F32, I32

KERNELS = (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def weights(*shape, axis=0):
    """Channels of very different sizes, which one scale would ruin."""
    values = np.random.default_rng(shape).normal(size=shape)
    sizes = np.geomspace(1e-3, 1, shape[axis])
    return np.moveaxis(np.moveaxis(values, axis, -1) * sizes, -1, axis).astype(np.float32)


def layer(type, shape, *tensors, **parameters):
    b = nncli.Builder()
    return b.model(b.add(type, b.input("x", F32, shape), *tensors, name="layer", **parameters))


def lookup(type, shape, table, **parameters):
    b = nncli.Builder()
    indices = b.input("x", I32, shape)
    return b.model(b.add(type, x=table, indices=indices, name="layer", **parameters))


def constant_on_the_left():
    b = nncli.Builder()
    x = b.input("x", F32, [2, 128, 5])
    product = b.add("BATCH_MATMUL", weights(2, 96, 128, axis=1), x, name="layer")
    return b.model(b.add("TRANSPOSE", product, perm=[0, 2, 1]))


IMAGE, BIAS, SAME = [1, 6, 6, 64], np.zeros(96, np.float32), {"padding": "SAME"}


LAYERS = {
    "convolution": lambda: layer("CONV_2D", IMAGE, weights(96, 3, 3, 64), BIAS, **SAME),
    "grouped": lambda: layer(
        "GROUPED_CONV_2D", IMAGE, weights(96, 3, 3, 32), BIAS, groups=2, **SAME
    ),
    "depthwise": lambda: layer(
        "DEPTHWISE_CONV_2D", [1, 15, 15, 96], weights(1, 15, 15, 96, axis=3), BIAS, **SAME
    ),
    "transposed": lambda: layer(
        "TRANSPOSE_CONV_2D", IMAGE, weights(96, 3, 3, 64), BIAS, output_shape=[1, 6, 6, 96], **SAME
    ),
    "dense": lambda: layer("FULLY_CONNECTED", [8, 256], weights(96, 256), BIAS),
    "product": lambda: layer("BATCH_MATMUL", [2, 5, 128], weights(2, 128, 96, axis=2)),
    "transposed product": lambda: layer(
        "BATCH_MATMUL", [2, 5, 128], weights(2, 96, 128, axis=1), transpose_b=True
    ),
    "constant on the left": constant_on_the_left,
    "columns": lambda: lookup("GATHER", [7], weights(128, 200, axis=1), axis=1),
}


TABLES = {
    "gather": lambda: lookup("GATHER", [2, 7], weights(200, 128)),
    "embedding": lambda: lookup("EMBEDDING_LOOKUP", [7], weights(200, 128)),
}


def recurrent():
    b = nncli.Builder()
    x, state = b.input("x", F32, [4, 3, 256]), np.zeros((4, 256), np.float32)
    cell = weights(256, 256) / 16, weights(256, 256)[::-1] / 16, np.zeros(256, np.float32)
    return b.model(b.add("UNIDIRECTIONAL_SEQUENCE_RNN", x, *cell, state, activation="TANH"))


MODELS = {**LAYERS, **TABLES, "recurrent": recurrent}


def inputs_for(model):
    rng = np.random.default_rng(0)
    return [
        (rng.normal(size=x.dims) if x.type is F32 else rng.integers(200, size=x.dims)).astype(
            x.type.dtype
        )
        for x in model.inputs.values()
    ]


def error(actual, expected, axis=None):
    """The largest error, as a share of the largest value along these axes."""
    return (np.abs(actual - expected).max(axis) / np.abs(expected).max(axis)).max()


def saved(model, folder):
    nncli.save(model, path := folder / f"{len(list(folder.iterdir()))}.tflite")
    return path.read_bytes()
