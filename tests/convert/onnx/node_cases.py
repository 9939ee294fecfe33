"""The onnx package's node tests, run through nncli.

python -m tests.convert.onnx.node_cases [--list OUTCOME]   prints the table in docs/correctness.md
"""

import argparse
import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

import nncli
from nncli.convert.onnx.protos import nested_nodes
from nncli.errors import NnapiError

DEVICES = ["onnxruntime", "nnapi-reference"]
OUTCOMES = ("native", "extra", "engine", "tie", "undefined", "imprecise", "refused", "wrong")
QUANTIZING = {"QuantizeLinear", "QLinearConv", "QLinearMatMul"}
RANDOM = {"Bernoulli", "RandomUniformLike"}
MODES = {
    "as published": (False, False),
    "constant parameters": (True, False),
    "open extents": (True, True),
}


class Result(NamedTuple):
    outcome: str
    detail: str = ""


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def run_case(case, folder, constant_parameters, opened=False):
    """With `constant_parameters`, each input but the first is a constant, as in a real model.

    `opened` leaves every extent of the other inputs open.
    """
    inputs, expected = ([_plain(item) for item in items] for items in case.data_sets[0])
    source = onnx.ModelProto()
    source.CopyFrom(case.model)
    feeds = dict(zip([info.name for info in source.graph.input], inputs, strict=False))
    for name, array in list(feeds.items())[1:] if constant_parameters else ():
        if isinstance(array, np.ndarray):
            source.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    for info in source.graph.input if opened else ():
        for dim in info.type.tensor_type.shape.dim if info.name in feeds else ():
            dim.dim_param = "any"
    path = Path(folder) / "case.onnx"
    onnx.save(source, path)
    try:
        model = nncli.load(path)
        actual = nncli.compile(model, DEVICES, cache=False).run(feeds)
    except NnapiError as error:
        is_bug = "a bug in nncli" in error.message
        return Result("wrong" if is_bug else "refused", " ".join(str(error).split()))
    if list(actual) != [info.name for info in source.graph.output]:
        return Result("wrong", f"its outputs are {list(actual)}")

    pairs = list(zip(actual.values(), expected, strict=True))
    if any((a.shape, a.dtype) != (e.shape, e.dtype) for a, e in pairs):
        return Result("wrong", str([(a.shape, a.dtype, e.shape, e.dtype) for a, e in pairs]))
    reasons = [op.reason for graph in model.graphs for op in graph.operations if op.reason]
    if all(_is_close(a, e, case) for a, e in pairs):
        lacking = [
            o.reason for graph in model.graphs for o in graph.operations if not o.is_declared
        ]
        if lacking:
            return Result("engine", lacking[0])
        return Result("extra", reasons[0]) if reasons else Result("native")
    ops = {node.op_type for node in nested_nodes(source.graph.node)}
    if ops & RANDOM or case.name.startswith("test_training_dropout"):
        return Result("undefined", "its result is random")
    if ops <= {"Cast", "CastLike"} and _is_right_within_range(inputs[0], *pairs[0]):
        return Result("undefined", "it casts floats that the integer type cannot hold")
    if all(_is_only_rounded_otherwise(a, e) for a, e in pairs):
        return Result("imprecise", f"{reasons[:1]}")
    if not reasons and ops <= QUANTIZING and all(_within_one_step(a, e) for a, e in pairs):
        return Result("tie")
    return Result("wrong", f"{reasons[:1]} {pairs}"[:600])


def _plain(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def _is_close(actual, expected, case):
    """As onnx's own test runner compares, but integers must be equal."""
    if actual.dtype.kind in "biu":
        return np.array_equal(actual, expected)
    rtol = max(case.rtol, 2**-6) if actual.dtype.name == "bfloat16" else case.rtol
    wide = [array.astype(np.complex128) for array in (actual, expected)]
    return np.allclose(*wide, rtol=rtol, atol=case.atol, equal_nan=True)


def _is_right_within_range(source, actual, expected):
    if "int" not in expected.dtype.name or "float" not in source.dtype.name:
        return False
    limits = ml_dtypes.iinfo(expected.dtype)
    within = (source >= limits.min) & (source <= limits.max)
    return np.array_equal(actual[within], expected[within])


def _is_only_rounded_otherwise(actual, expected):
    """Outside the test's tolerance, but within four roundings of its largest result, or of 1."""
    if actual.dtype.kind != "f":
        return np.array_equal(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(actual, expected, rtol=0, atol=4 * np.finfo(actual.dtype).eps * largest)


def _within_one_step(actual, expected):
    return np.abs(actual.astype(int) - expected).max() <= 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", choices=OUTCOMES, action="append", default=[])
    listed = parser.parse_args().list
    print(f"onnx {onnx.__version__}: {len(cases())} node tests")
    with tempfile.TemporaryDirectory() as folder:
        for title, mode in MODES.items():
            counts = Counter()
            for case in cases():
                result = run_case(case, folder, *mode)
                counts[result.outcome] += 1
                if result.outcome in listed:
                    print(f"  {result.outcome} {case.name}: {result.detail}")
            print(f"{title}: " + ", ".join(f"{counts[name]} {name}" for name in OUTCOMES))


if __name__ == "__main__":
    main()
