import numpy as np
import pytest

import nncli
from nncli.convert.tflite.exporter.lowerings import EXPORTS
from nncli.convert.tflite.format import assembly
from nncli.convert.tflite.format.ordering import stated_dependencies
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.format.schema import operator_name
from nncli.errors import ProblemsFound
from nncli.graph import Builder
from nncli.model import ExtensionCode, OperandType, tensor
from nncli.ops import standard_operations
from tests.ops.examples import all_examples
from tests.tflite_files import (
    USUAL_KERNELS,
    WITHOUT_COUNTERPART,
    assert_agree,
    floats,
    litert_outputs,
    our_outputs,
    schema,
)

F32 = OperandType.TENSOR_FLOAT32
NO_OTHER_PADDING = {"pad_bottom": 0, "pad_left": 0, "pad_right": 0}


def written(model, folder):
    nncli.save(model, folder / "model.tflite")
    return (folder / "model.tflite").read_bytes()


def dense():
    b = Builder()
    x = b.input("x", F32, [1, 7])
    return b.model(b.add("FULLY_CONNECTED", x, floats(3, 7), floats(3), name="y"))


def test_only_the_region_operations_have_no_counterpart():
    assert standard_operations().keys() - EXPORTS.keys() == WITHOUT_COUNTERPART


def test_all_that_cannot_be_written_is_listed_and_no_file_is_left(tmp_path):
    b = Builder()
    x, beta = b.input("x", F32, [2, 2]), b.input("beta", OperandType.FLOAT32)
    shares = b.add("SOFTMAX", x, beta=beta)
    (y,) = b.operation(ExtensionCode("com.example.other", 3), [shares], [tensor(F32, [1])])
    with pytest.raises(ProblemsFound) as refusal:
        nncli.save(b.model(y), tmp_path / "model.tflite")
    assert {problem.rule for problem in refusal.value.problems} == {"tflite_counterpart"}
    assert [problem.message for problem in refusal.value.problems] == [
        "beta is not a constant",
        "nncli cannot write com.example.other:3 as TFLite",
    ]
    assert list(tmp_path.iterdir()) == []


def test_an_extension_operation_with_other_bytes_is_refused(tmp_path):
    b = Builder()
    (y,) = b.operation(
        ExtensionCode("org.tensorflow.lite", 0), [b.constant([1, 2, 3])], [tensor(F32, [1])]
    )
    with pytest.raises(ProblemsFound, match="not a TFLite model"):
        written(b.model(y), tmp_path)


def test_the_file_is_reproducible_aligned_and_has_a_signature(tmp_path):
    model = dense()
    content = written(model, tmp_path)
    assert content == written(model, tmp_path)
    tables = schema.ModelT.InitFromPackedBuf(content)
    start = np.frombuffer(content, np.uint8).ctypes.data
    assert [(buffer.data.ctypes.data - start) % 16 for buffer in tables.buffers[1:]] == [0, 0]
    (signature,) = tables.signatureDefs
    assert [edge.name for edge in signature.inputs + signature.outputs] == [b"x", b"y"]


def test_weights_too_large_for_a_flatbuffer_follow_it(tmp_path, monkeypatch):
    monkeypatch.setattr(assembly, "INLINE_BYTES", 10)
    model, inputs = dense(), [floats(1, 7)]
    content = written(model, tmp_path)
    assert all(buffer.offset > 1 for buffer in schema.ModelT.InitFromPackedBuf(content).buffers[1:])
    expected = our_outputs(model, inputs)
    assert_agree(litert_outputs(content, inputs), expected)
    assert_agree(our_outputs(nncli.load(tmp_path / "model.tflite"), inputs), expected)


def test_an_unknown_batch_stays_dynamic(tmp_path):
    b = Builder()
    x = b.input("x", F32, [None, 7])
    model = b.model(b.add("TANH", b.add("FULLY_CONNECTED", x, floats(3, 7), floats(3))))
    inputs = [floats(5, 7)]
    assert_agree(litert_outputs(written(model, tmp_path), inputs), our_outputs(model, inputs))


@pytest.mark.parametrize(
    "example", [e for e in all_examples() if e.type in ("IF", "WHILE")], ids=str
)
def test_control_flow(example, tmp_path):
    expected = [result.value() for result in example.results]
    assert_agree(litert_outputs(written(example.model(), tmp_path), []), expected)


def test_multinomial_draws_from_the_same_distribution(tmp_path):
    b = Builder()
    x = b.input("x", F32, [1, 2])
    model = b.model(b.add("RANDOM_MULTINOMIAL", x, samples=2000, seeds=[1, 2]))
    (samples,) = litert_outputs(written(model, tmp_path), [np.log(np.float32([[0.2, 0.8]]))])
    assert samples.dtype == np.int32
    assert samples.mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    ("type", "named"),
    [
        ("MEAN", {"axes": [1], "keep_dims": 0}),
        ("MEAN", {"axes": [0, 1, 2, 3], "keep_dims": 0}),
        ("AVERAGE_POOL_2D", {"filter_h": 41, "filter_w": 1, "padding": "VALID"}),
        ("AVERAGE_POOL_2D", {"filter_h": 41, "filter_w": 2, "stride_h": 2, "padding": "SAME"}),
        ("AVERAGE_POOL_2D", {"filter_h": 47, "filter_w": 1, "pad_top": 7, **NO_OTHER_PADDING}),
    ],
)
def test_the_floor_of_a_whole_mean_is_that_number(tmp_path, type, named):
    b = Builder()
    x = b.input("x", F32, [1, 41, 1, 2])
    content = written(b.model(b.add("FLOOR", b.add(type, x, **named))), tmp_path)
    (y,) = litert_outputs(content, [np.ones((1, 41, 1, 2), np.float32)], USUAL_KERNELS)
    assert (y == 1).all()


def test_operators_on_a_state_stay_in_order_after_a_change_of_sign(tmp_path):
    b, signed = Builder(), tensor(OperandType.TENSOR_QUANT8_ASYMM_SIGNED, scale=0.1)
    x = b.input("x", OperandType.TENSOR_QUANT8_ASYMM, [1, 2], 0.1, 128)
    x = b.add("DEQUANTIZE", b.add("QUANTIZE", b.add("DEQUANTIZE", x), output=signed))
    arguments = x, floats(3, 2), floats(3, 3), floats(3), b.input("state", F32, [1, 3])
    model = b.model(*b.add_many("RNN", *arguments, activation="TANH", outputs=2))
    file = parse(written(model, tmp_path))
    names = [operator_name(file.operatorCodes[o.opcodeIndex]) for o in file.subgraphs[0].operators]
    assert names == ["QUANTIZE", "DEQUANTIZE", "CAST", "RNN", "CAST"]
    assert stated_dependencies(file) == [[(2, 3), (3, 4)]]


def test_the_last_tensor_with_a_name_keeps_it(tmp_path):
    b = Builder()
    x = b.input("x", F32, [3])
    for type in "ABS", "NEG":
        x = b.add(type, x, output=tensor(F32, [3], name="twice"))
    written(b.model(b.add("EXP", x, name="y")), tmp_path)
    main = nncli.load(tmp_path / "model.tflite").main
    names = [main.operands[operation.outputs[0]].name for operation in main.operations]
    assert names == ["twice_1", "twice", "y"]
