import numpy as np

from nncli.graph import Builder
from nncli.ops.arguments import F32

X = np.array([-2, 3, -4], np.float32)


def functions(*types, shape=(3,)):
    """Applies each to the result of the one before."""
    b = Builder()
    value = b.input("x", F32, shape)
    for position, type in enumerate(types):
        value = b.add(type, value, name="y" if position == len(types) - 1 else f"t{position}")
    return b.model(value)
