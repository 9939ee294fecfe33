"""Single operators, against LiteRT's reference kernels."""

import numpy as np
import pytest

import nncli
from nncli.convert.tflite.importer.lowerings import IMPORTS
from tests.convert.tflite.builtin_cases import CASES, EXTRA, HUGE, f32
from tests.convert.tflite.random_operators import OWN_OPERATIONS
from tests.tflite_files import (
    USUAL_KERNELS,
    File,
    assert_agree,
    check_file,
    const,
    floats,
    litert_outputs,
    one_operator,
    options,
    our_outputs,
    out,
    reasons,
)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.builtin)
def test_gives_the_results_of_litert(case, tmp_path):
    file = one_operator(case.builtin, case.inputs, case.outputs, case.options)
    file.settle_shapes()
    model = check_file(file, tmp_path, case.steps)
    if case.reason:
        (reason,) = reasons(model)
        assert case.reason in reason
        is_declared = all(operation.is_declared for operation in model.main.operations)
        assert is_declared == any(case is each for each in EXTRA)
    else:
        assert reasons(model) == []


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("is_half_an_output", [False, True])
def test_int64_is_clamped_in_int32_unless_half_the_clamp_is_seen(
    order, is_half_an_output, tmp_path
):
    file, results = File(), [HUGE]
    for builtin, bound in [("MAXIMUM", -3), ("MINIMUM", 2**31 - 1)][::order]:
        results.append(file.main.add(builtin, [results[-1], const(bound, "int64")], out("int64")))
    file.main.gives(*results[1 if is_half_an_output else 2 :])
    file.settle_shapes()
    model = check_file(file, tmp_path)
    np.testing.assert_equal(
        our_outputs(model, file.values), litert_outputs(file.to_bytes(), file.values)
    )
    types = {operation.type for operation in model.main.operations}
    assert ({"MAXIMUM", "MINIMUM"} <= types) != is_half_an_output


def test_local_response_normalization_follows_the_usual_kernel(tmp_path):
    """LiteRT's reference kernel leaves out the last channel of each window; its others do not."""
    settings = options("LocalResponseNormalization", radius=2, bias=1, alpha=0.3, beta=0.75)
    file = one_operator("LOCAL_RESPONSE_NORMALIZATION", [f32(1, 2, 2, 7)], None, settings)
    model = nncli.load(file.save(tmp_path), strict=True)
    expected = litert_outputs(file.to_bytes(), file.values, USUAL_KERNELS)
    assert_agree(our_outputs(model, file.values), expected)


@pytest.mark.parametrize(("padding", "size"), [(1, 6), (2, 7)])
def test_the_custom_transposed_convolution_that_only_xnnpack_has(padding, size, tmp_path):
    file = one_operator(
        "Convolution2DTransposeBias",
        [f32(1, 3, 3, 4), floats(2, 3, 3, 4), floats(2)],
        out(shape=[1, size, size, 2]),
        customOptions=np.int32([padding, 2, 2]).view(np.uint8),
    )
    model = nncli.load(file.save(tmp_path), strict=True)
    expected = litert_outputs(file.to_bytes(), file.values, USUAL_KERNELS)
    assert_agree(our_outputs(model, file.values), expected)


def test_every_builtin_with_an_import_has_a_case():
    tested_elsewhere = ("LSTM", "RNN", "SVDF", "VAR", "IF", "WHILE", "CALL", "COMPOSITE")
    tested_elsewhere += ("DENSIFY", "LOCAL_RESPONSE", "Detection", "TransposeBias")
    missing = IMPORTS.keys() - {case.builtin for case in CASES if not case.reason} - OWN_OPERATIONS
    missing -= {"BROADCAST_ARGS", "ONE_HOT", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
    missing -= {"RANGE", "RANK", "RFFT2D", "SHAPE", "UNSORTED_SEGMENT_PROD"}
    assert [name for name in missing if not any(part in name for part in tested_elsewhere)] == []
