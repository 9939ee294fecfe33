import numpy as np
import pytest

from nncli.graph import Builder
from nncli.model import Model
from nncli.ops import extra
from nncli.ops.arguments import F32
from nncli.rewrite.fusing import fuse_activations
from tests.rewrite.harness import assert_same, types

X = np.arange(-6, 6, dtype=np.float32).reshape(2, 6)


def clamped(b, x):
    return [b.add("RELU6", b.add("ADD", x, x))]


def moved_between(b, x):
    moved = b.add("TRANSPOSE", b.add("RESHAPE", b.add("ADD", x, x), new_shape=[3, 4]), perm=[1, 0])
    return [b.add("RELU", moved)]


def measured(b, x):
    total = b.add("ADD", x, x)
    return [b.add(extra.SHAPE, total), b.add("RELU", total)]


def also_an_output(b, x):
    total = b.add("ADD", x, x)
    return [total, b.add("RELU", total)]


def read_again_once_moved(b, x):
    moved = b.add("RESHAPE", b.add("ADD", x, x), new_shape=[12])
    return [b.add("RELU", moved), b.add("NEG", moved)]


def joined_with_another(b, x):
    return [b.add("RELU", b.add("CONCATENATION", b.add("ADD", x, x), x, axis=0))]


def already_activated(b, x):
    return [b.add("RELU", b.add("ADD", x, x, activation="RELU1"))]


def padded(b, x):
    return [b.add("RELU", b.add("PAD_V2", b.add("ADD", x, x), paddings=[[1, 0]] * 2, value=-1.0))]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (clamped, "ADD"),
        (moved_between, "ADD RESHAPE TRANSPOSE"),
        (measured, "ADD nncli.extra:SHAPE"),
        (also_an_output, "ADD RELU"),
        (read_again_once_moved, "ADD RESHAPE RELU NEG"),
        (joined_with_another, "ADD CONCATENATION RELU"),
        (already_activated, "ADD RELU"),
        (padded, "ADD PAD_V2 RELU"),
    ],
)
def test_a_clamp_is_fused_only_if_nothing_else_sees_it(build, expected):
    b = Builder()
    model = b.model(*build(b, b.input("x", F32, X.shape)))
    fused = Model(fuse_activations(model.main))
    assert types(fused) == expected.split()
    assert_same(model, fused, [X])


def test_no_clamped_result_keeps_the_name_or_origin_of_the_unclamped_one():
    b = Builder()
    x = b.input("x", F32, X.shape)
    with b.source_node(0) as results:
        results.append(b.add("ADD", x, x, name="sum"))
    flat = b.add("RESHAPE", *results, new_shape=[12], name="flat")
    graph = fuse_activations(b.graph(b.add("RELU", flat, name="y")))
    assert [graph.operands[o.outputs[0]].name for o in graph.operations] == ["y/add", "y"]
    assert graph.operations[0].source_outputs == (None,)


def test_no_clamp_passes_an_operation_that_must_stay_as_it_is():
    b = Builder()
    graph = b.graph(*moved_between(b, b.input("x", F32, X.shape)))
    fused = fuse_activations(graph, lambda operation: operation.type != "RESHAPE")
    assert types(Model(fused)) == ["ADD", "RESHAPE", "TRANSPOSE", "RELU"]
