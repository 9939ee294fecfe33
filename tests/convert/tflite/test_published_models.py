"""The published models, against LiteRT's reference kernels."""

import zipfile
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from unittest import mock

import numpy as np
import pytest

import nncli
from nncli.convert.tflite.format.assembly import Assembly, Copier
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.format.schema import listed, operator_name
from nncli.convert.tflite.format.tensors import has_data
from nncli.errors import ProblemsFound
from tests import SHARED
from tests.tflite_files import (
    USUAL_KERNELS,
    assert_agree,
    invoked,
    litert_outputs,
    our_outputs,
    schema,
)

POSENET = "posenet_mobilenet_v1_075_353_481_16_quant_decoder"
WEIGHT_ONLY = "kws_ref_model_float32"
NOT_STANDARD = {
    "deeplabv3_mnv2_dm05_pascal_quant": {"CAST_INT64": 1},
    "movenet_single_pose_lightning_ptq": {"GATHER_ND": 3, "CONCATENATION": 1},
    POSENET: {"PosenetDecoderOp": 1},
    "trained_lstm_int8": {"QUANTIZED_SEQUENCE_LSTM": 1},
}
MODELS = sorted(path.stem for path in SHARED.glob("models/*.tflite")) or [POSENET]
RUNNABLE = [name for name in MODELS if name != POSENET] or [WEIGHT_ONLY]
# The builtins whose version is meant to change: MediaPipe's converter wrote too low a one, or the
# operator is computed in float.
OTHER_VERSIONS = {
    "face_detection_short_range": {"DEQUANTIZE"},
    "hand_landmark_lite": {"DEQUANTIZE"},
    "selfie_segmentation": {"DEQUANTIZE", "RESIZE_BILINEAR"},
    WEIGHT_ONLY: {"CONV_2D", "FULLY_CONNECTED"},
    "tf2_mobilenet_v2_1.0_224_ptq": {"MEAN"},
    "yamnet": {"MEAN"},
}
CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")


@pytest.fixture
def path(shared, name):
    return shared / "models" / f"{name}.tflite"


def random_inputs(model):
    random, (x,) = np.random.default_rng(0), model.main.select(model.main.inputs)
    values = random.integers(0, 256, x.dims) if x.scale else random.random(x.dims)
    return [values.astype(x.type.dtype)]


def carried_by(path):
    """What a file holds besides its graph, read without the importer."""
    file = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    main, entries = file.subgraphs[0], file.metadata or ()
    metadata = {entry.name: bytes(file.buffers[entry.buffer].data) for entry in entries}
    metadata.pop(b"model_control_dependencies", None)
    has_runtime_version = bool(metadata.pop(b"min_runtime_version", None))  # a rewrite can raise it
    edges = [main.tensors[index] for index in (*main.inputs, *main.outputs)]
    dynamic = [np.flatnonzero(np.less(listed(t.shapeSignature), 0)).tolist() for t in edges]
    files = {}
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    return file.description, metadata, has_runtime_version, dynamic, files


def versions(path):
    """The highest version of each builtin that the main subgraph uses."""
    file = parse(path.read_bytes())
    used = (file.operatorCodes[operator.opcodeIndex] for operator in file.subgraphs[0].operators)
    return dict(sorted((operator_name(code), code.version) for code in used))


@pytest.mark.parametrize("name", MODELS)
def test_converts_and_round_trips(name, path, tmp_path):
    def outline(model):
        main = model.main
        edges = [(o.name, o.describe(), o.scale) for o in main.select(main.inputs + main.outputs)]
        types = (o.type_name for o in main.operations if o.type not in ("RESHAPE", "SQUEEZE"))
        # What follows the detection only adapts its results, and each conversion adds to that.
        return edges, list(takewhile(lambda type: type != "DETECTION_POSTPROCESSING", types))

    model = nncli.load(path)
    assert nncli.validate(model).valid
    assert Counter(o.label for o in model.main.operations if o.reason) == NOT_STANDARD.get(name, {})
    nncli.save(model, tmp_path / "model.nnm")
    nncli.save(nncli.load(tmp_path / "model.nnm"), tmp_path / "model.tflite")
    assert outline(nncli.load(tmp_path / "model.tflite")) == outline(model)
    assert carried_by(tmp_path / "model.tflite") == carried_by(path)
    written, source = (versions(file) for file in (tmp_path / "model.tflite", path))
    for builtin in written.keys() & source.keys() - OTHER_VERSIONS.get(name, set()):
        assert written[builtin] == source[builtin], builtin


@pytest.mark.parametrize("name", [POSENET])
def test_the_custom_decoder_is_named_as_unsupported(name, path):
    with pytest.raises(ProblemsFound, match="no kernel for the custom operation PosenetDecoderOp"):
        nncli.compile(nncli.load(path), ["nnapi-reference", "litert-cpu"])


def multipliers_in_double(x, filter, y):
    """The only difference in LiteRT's convolutions: NNAPI rounds this product to float32."""
    channels = filter.operand.channels
    return np.asarray(x.scale * np.array(channels.scales if channels else filter.scale) / y.scale)


def alone(source, operator):
    """A model of one operator, and the tensors that it must be fed."""
    main, assembly = source.subgraphs[0], Assembly()
    target = assembly.subgraph()[1]
    copier = Copier(assembly, source, main, target)
    copier.operator(operator)
    given = (index for index in dict.fromkeys(operator.inputs) if index >= 0)
    fed = [
        i for i in given if not (has_data(source, main.tensors[i]) or main.tensors[i].isVariable)
    ]
    target.inputs = list(map(copier.tensor, fed))
    target.outputs = list(map(copier.tensor, operator.outputs))
    return assembly.to_bytes(), fed


@pytest.mark.parametrize("name", [name for name in RUNNABLE if name != WEIGHT_ONLY] or [POSENET])
def test_each_operator_agrees_and_the_written_file_gives_the_same(name, path, tmp_path):
    model, content = nncli.load(path), path.read_bytes()
    inputs, source = random_inputs(model), parse(content)
    if name == "selfie_segmentation":  # only XNNPACK has its custom operator
        assert_agree(our_outputs(model, inputs), litert_outputs(content, inputs, USUAL_KERNELS))
        return
    value = invoked(content, inputs, experimental_preserve_all_tensors=True).get_tensor
    for number, operator in enumerate(source.subgraphs[0].operators):
        part, fed = alone(source, operator)
        (tmp_path / f"{number}.tflite").write_bytes(part)
        single, given = nncli.load(tmp_path / f"{number}.tflite"), list(map(value, fed))
        actual, expected = our_outputs(single, given), list(map(value, operator.outputs))
        assert_agree(actual, expected, steps=1)
        builtin = operator_name(source.operatorCodes[operator.opcodeIndex])
        if builtin in CONVOLUTIONS and actual[0].itemsize == 1 and (actual[0] != expected[0]).any():
            assert np.mean(actual[0] != expected[0]) < 1e-3
            with mock.patch("nncli.ops.common.weighted.product_multipliers", multipliers_in_double):
                assert_agree(our_outputs(single, given), expected)

    nncli.save(model, tmp_path / "again.tflite")
    again = litert_outputs((tmp_path / "again.tflite").read_bytes(), inputs)
    # In YAMNet a step of the MEAN, which is computed in float, grows in the layers after it.
    expected = our_outputs(model, inputs) if name == "yamnet" else None
    assert_agree(again, expected or list(map(value, source.subgraphs[0].outputs)), steps=1)


@pytest.mark.parametrize("name", [WEIGHT_ONLY])
def test_weight_only_quantization_is_computed_in_float(name, path, tmp_path):
    """LiteRT also quantizes the activations of such a layer, and is the less precise for it."""
    model = nncli.load(path, strict=True)
    inputs = random_inputs(model)
    plain = tuple(replace(operation, original=None) for operation in model.main.operations)
    nncli.save(nncli.Model(replace(model.main, operations=plain)), tmp_path / "float.tflite")
    actual = our_outputs(model, inputs)
    assert_agree(actual, litert_outputs((tmp_path / "float.tflite").read_bytes(), inputs))
    np.testing.assert_allclose(actual, litert_outputs(path.read_bytes(), inputs), atol=0.05)
