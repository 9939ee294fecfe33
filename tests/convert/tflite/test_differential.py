"""Random attributes of every builtin that is lowered, against LiteRT, in and out again."""

import zlib

import pytest

import nncli
from nncli.convert.tflite.importer.lowerings import IMPORTS
from nncli.rewrite.resizing import at_default_size, opened
from tests.convert.tflite.random_operators import GENERATORS, OWN_OPERATIONS, Draw, WideDraw
from tests.tflite_files import (
    PLAIN_KERNELS,
    REFERENCE_KERNELS,
    assert_agree,
    litert_outputs,
    one_operator,
    our_outputs,
    reasons,
)

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")

# These have no attributes to draw, make sizes, or need subgraphs. Other files here test each.
WITHOUT_GENERATOR = {
    *("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE", "DENSIFY"),
    *("IF", "WHILE", "STABLEHLO_COMPOSITE"),
    *(
        "BROADCAST_ARGS",
        "RANDOM_STANDARD_NORMAL",
        "RANDOM_UNIFORM",
        "RANGE",
        "RANK",
        "RFFT2D",
        "SHAPE",
    ),
    "UNSORTED_SEGMENT_PROD",
    *("Convolution2DTransposeBias", "TFLite_Detection_PostProcess"),
}
# The reference kernels refuse int8 TILE and DEPTH_TO_SPACE by their versions, and the one for
# LOCAL_RESPONSE_NORMALIZATION leaves out the last channel of each window.
ON_PLAIN_KERNELS = (
    "BROADCAST_TO",
    "DEPTH_TO_SPACE",
    "LOCAL_RESPONSE_NORMALIZATION",
    "SELECT_V2",
    "TILE",
)


WIDENED = (
    *("BROADCAST_TO", "CONCATENATION", "EXPAND_DIMS", "GATHER_ND", "PACK", "RESHAPE"),
    *("SELECT", "SELECT_V2", "SQUEEZE", "TILE", "TRANSPOSE"),
)


def check(builtin, draw, folder):
    """Returns the imported model."""
    use = GENERATORS[builtin](builtin, draw)
    file = one_operator(builtin, use.inputs, use.outputs, use.options)
    file.settle_shapes()
    kernels = PLAIN_KERNELS if builtin in ON_PLAIN_KERNELS else REFERENCE_KERNELS
    expected = litert_outputs(file.to_bytes(), file.values, kernels)
    model = nncli.load(file.save(folder))
    assert_agree(our_outputs(model, file.values), expected, use.steps)
    nncli.save(model, folder / "again.tflite")
    again = litert_outputs((folder / "again.tflite").read_bytes(), file.values, kernels)
    assert_agree(again, expected, use.steps)
    return model


def checked_models(builtin, count, folder, draw=Draw):
    for seed in range(count):
        try:
            yield check(builtin, draw([zlib.crc32(builtin.encode()), seed]), folder)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


def is_declared(model):
    return all(operation.is_declared for operation in model.main.operations)


@pytest.mark.parametrize("count", [2, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("builtin", GENERATORS)
def test_random_attributes_give_the_results_of_litert(builtin, count, tmp_path):
    models = list(checked_models(builtin, count, tmp_path))
    if builtin in OWN_OPERATIONS:
        assert all(map(is_declared, models))
    else:
        assert sum(not reasons(model) for model in models) >= count / 2


@pytest.mark.parametrize("count", [3, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("builtin", WIDENED)
def test_other_types_and_ranks_need_no_litert(builtin, count, tmp_path):
    assert all(map(is_declared, checked_models(builtin, count, tmp_path, WideDraw)))


@pytest.mark.parametrize("count", [2, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("builtin", GENERATORS)
def test_a_dynamic_batch_costs_nothing_at_its_default_size(builtin, count, tmp_path):
    kernels = PLAIN_KERNELS if builtin in ON_PLAIN_KERNELS else REFERENCE_KERNELS
    for seed in range(count):
        use = GENERATORS[builtin](builtin, Draw([zlib.crc32(builtin.encode()), seed]))
        file = one_operator(builtin, use.inputs, use.outputs, use.options)
        file.settle_shapes()
        expected = litert_outputs(file.to_bytes(), file.values, kernels)
        fixed, main = nncli.load(file.save(tmp_path)), file.main.table
        first = main.tensors[(main.inputs or [0])[0]]
        first.shapeSignature = [-1, *first.shape[1:]] if first.shape and main.inputs else None
        model = nncli.load(file.save(tmp_path))
        assert reasons(fixed) or not reasons(at_default_size(model)), seed
        for each in filter(None, (model, opened(model))):
            assert_agree(our_outputs(each, file.values), expected, use.steps)


def test_every_lowered_builtin_has_a_generator():
    assert IMPORTS.keys() - GENERATORS.keys() == WITHOUT_GENERATOR
