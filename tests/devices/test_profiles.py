import re

import numpy as np
import pytest

import nncli
from nncli import Builder, OperandType
from nncli.devices import Cost
from nncli.devices.discovery import open_device
from nncli.errors import BadData
from nncli.model import ChannelQuantization, constant
from nncli.runtime import Planner
from tests import ROOT

F32, I32 = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_INT32
SAMPLES = ROOT / "samples"
REFERENCE = "nnapi-reference"


@pytest.fixture
def profile(tmp_path):
    def write(text="", level=8):
        path = tmp_path / "phone.toml"
        path.write_text(f"feature_level = {level}\n{text}", "utf-8-sig", newline="\r\n")
        return open_device(path)

    return write


def reasons(device, model):
    return [problem.message for problem in Planner(model, [device]).unplaced()]


def convolution(shape=(1, 9, 9, 1), kernel=(3, 3), learned=False, **parameters):
    b = Builder()
    x, dims = b.input("x", F32, shape), (1, *kernel, 1)
    weights = b.input("w", F32, dims) if learned else np.ones(dims)
    if parameters.get("stride_w") == "input":
        parameters["stride_w"] = b.input("stride", OperandType.INT32)
    return b.model(b.add("CONV_2D", x, weights, [0.0], padding="SAME", **parameters))


def sample(name):
    return nncli.load(SAMPLES / f"{name}.nnm")


@pytest.mark.parametrize(
    ("limit", "accepted", "refused", "reason"),
    [
        ("max_kernel = 3", {}, {"kernel": (1, 4)}, "kernel is 1 × 4, but the limit is 3"),
        ("max_stride = 2", {"stride_h": 2}, {"stride_h": 3}, "stride is 3 × 1, but the limit is 2"),
        ("max_stride = 2", {}, {"stride_w": "input"}, "stride_w is not a constant"),
        ("max_dilation = 1", {}, {"dilation_w": 2}, "dilation is 1 × 2, but the limit is 1"),
        ("constant_weights = true", {}, {"learned": True}, "filter is not a constant"),
        ("static_shapes = true", {}, {"shape": (None, 9, 9, 1)}, "x is [?,9,9,1], but"),
        ("constant_parameters = true", {}, {"stride_w": "input"}, "stride_w is not a constant"),
        ("max_extent = 9", {}, {"shape": (1, 9, 10, 1)}, "x is [1,9,10,1], but"),
        ("max_batch = 2", {"shape": (2, 9, 9, 1)}, {"shape": (3, 9, 9, 1)}, "batch is 3, but"),
        ("nchw = [false]", {}, {"shape": (1, 1, 9, 9), "nchw": True}, "nchw is true, but"),
        ("activation = ['NONE']", {}, {"activation": "RELU"}, "activation is RELU, but"),
    ],
)
def test_each_limit_refuses_with_the_actual_value(profile, limit, accepted, refused, reason):
    device = profile(f"[limits]\n{limit}")
    assert reasons(device, convolution(**accepted)) == []
    assert reason in reasons(device, convolution(**refused))[0]
    assert reasons(profile(), convolution(**refused)) == []


def test_an_operation_may_have_limits_of_its_own(profile):
    device = profile(
        "[limits]\nmax_kernel = 1\nmax_rank = 3\n[limits.CONV_2D]\nmax_kernel = 3\nmax_rank = 4\n"
        "[limits.AVERAGE_POOL_2D]\nmax_rank = 4"
    )
    answers = device.supports(sample("digits").main)
    causes = [answer and answer.cause for answer in answers]
    assert causes == [None, None, "kernel above 1", "rank above 3", None, None]


@pytest.mark.parametrize(
    ("limit", "type", "accepted", "refused", "reason"),
    [
        ("min_rank = 2", "RELU", [(2, 2)], [(2,)], "rank is 1"),
        ("broadcasting = false", "ADD", [(2, 2), (2, 2)], [(2, 2), (2,)], "[2,2] and [2]"),
        ("max_inputs = 2", "CONCATENATION", [(2,)] * 2, [(2,)] * 3, "inputs is 3"),
        ("last_axis_only = true", "CONCATENATION", [(2,)], [(2, 2)], "axis is 0"),
    ],
)
def test_limits_on_shapes(profile, limit, type, accepted, refused, reason):
    def model(shapes):
        b = Builder()
        inputs = [b.input(f"x{n}", F32, shape) for n, shape in enumerate(shapes)]
        return b.model(b.add(type, *inputs, **{"axis": 0} if type == "CONCATENATION" else {}))

    device = profile(f"[limits]\n{limit}")
    assert reasons(device, model(accepted)) == []
    assert reason in reasons(device, model(refused))[0]


def test_per_channel_weights(profile):
    b = Builder()
    x = b.input("x", OperandType.TENSOR_QUANT8_ASYMM, [1, 2, 2, 1], 1)
    type, channels = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL, ChannelQuantization(0, (1,))
    weights = constant([[[[1]]]], type, channels=channels)
    model = b.model(b.add("CONV_2D", x, weights, constant([0]), padding="SAME"))
    assert reasons(profile(), model) == []
    assert "each channel" in reasons(profile("limits.per_channel_weights = false"), model)[0]


def test_operations_go_by_the_type_of_their_data(profile):
    b = Builder()
    x = b.input("x", F32, [1])
    model = b.model(b.add("SELECT", [True], x, x), b.add("ADD", x, x), b.add("NEG", x))
    device = profile('[operations]\nTENSOR_FLOAT32 = ["SELECT"]\nTENSOR_INT32 = ["ADD"]')
    assert [answer and answer.reason for answer in device.supports(model.main)] == [
        None,
        "it has ADD for TENSOR_INT32, but not for TENSOR_FLOAT32",
        "it has no NEG",
    ]


def test_a_loop_is_taken_whole_or_refused_for_what_is_inside(profile):
    model = sample("fibonacci_while")
    assert nncli.compile(model, [profile()]).run([[6]])["fib"].tolist() == [[8, 13]]
    device = profile('[operations]\nTENSOR_FLOAT32 = "all"\nTENSOR_INT32 = ["LESS"]')
    [refusal] = device.supports(model.main)
    assert refusal.reason.startswith('inside it, operation 1 ADD "next_i": it has ADD for')
    assert nncli.compile(model, [device, REFERENCE]).run([[6]])["fib"].tolist() == [[8, 13]]


def test_shared_subgraphs_are_judged_once(profile):
    b = Builder()
    b.input("c", OperandType.TENSOR_BOOL8, [1])
    graph = b.graph(b.add("NEG", b.input("x", F32, [1])))
    for _ in range(40):
        b = Builder()
        c, x = b.input("c", OperandType.TENSOR_BOOL8, [1]), b.input("x", F32, [1])
        graph = b.graph(b.add("IF", c, graph, graph, c, x, output=nncli.tensor(F32, [1])))
    [refusal] = profile('operations.TENSOR_FLOAT32 = ["IF"]').supports(graph)
    assert refusal.reason == "inside it, operation 0 NEG: it has no NEG"


@pytest.mark.parametrize("level", range(1, 9))
def test_a_built_in_level_takes_what_validation_allows_at_it(level):
    b = Builder()
    mirrored = b.model(b.add("MIRROR_PAD", b.input("x", F32, [3]), paddings=[[1, 1]], mode=0))
    for model in (sample("digits"), convolution(dilation_w=2), sample("fibonacci_while"), mirrored):
        accepted = not reasons(f"feature-level-{level}", model)
        assert accepted == nncli.validate(model, level).valid


def test_extensions(profile):
    model = sample("fibonacci_extension_quant64")
    device = profile('extensions = ["com.example.fibonacci"]')
    assert nncli.compile(model, [device]).run([5])["fib"].tolist() == [1, 1, 2, 3, 5]
    assert "does not offer the extension" in reasons(profile(), model)[0]


def test_costs_inherit_and_decide(profile):
    device = profile("[cost]\npower = 2\n[cost.WHILE]\ntime = 3")
    assert device.info.performance.while_cost == Cost(3, 2)
    for preference, winner in (("fast-single-answer", "phone"), ("low-power", REFERENCE)):
        compiled = nncli.compile(convolution(), [device, REFERENCE], preference=preference)
        assert [step.device for step in compiled.plan.steps] == [winner]


@pytest.mark.parametrize("relaxed", [False, True])
@pytest.mark.parametrize("halves", [False, True])
def test_float16_is_simulated_only_where_both_allow_it(profile, relaxed, halves):
    b = Builder()
    products = b.add("MUL", b.input("x", F32, [4]), [1, 0.1, 300, 1e-4])
    model = b.model(b.add("DIV", products, [1.0, 1, 300, 1e-4]), relaxed=relaxed)
    device = profile(f"relaxed_as_float16 = {str(halves).lower()}")
    [y] = nncli.compile(model, [device]).run([[2049, 1, 300, 1e-4]]).values()
    if relaxed and halves:
        assert y.tolist() == [2048, np.float16(0.1), np.inf, 0]
    else:
        np.testing.assert_allclose(y, [2049, 0.1, 300, 1e-4], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("nmae = 'x'", "unknown key 'nmae'", "name"),
        ("name = 'cpu-jit'", "another device's", "set name"),
        ("type = 'npu'", 'no device type "npu"', "accelerator"),
        ("extensions = ['com.example.fibonaci']", "no installed driver", "com.example.fibonacci"),
        ("operations.TENSOR_FLOAT32 = ['CONV2D']", 'no operation "CONV2D"', "CONV_2D"),
        ("operations.TENSOR_FLAOT32 = []", "no operand type", "TENSOR_FLOAT32"),
        ("operations.FLOAT32 = ['ADD']", "is a scalar", "TENSOR_FLOAT32"),
        ("operations.TENSOR_FLOAT32 = 'ADD'", "must be an array", ""),
        ("limits.max_strides = 2", "[limits]: unknown key", "max_stride"),
        ("limits.max_rank = 0", "must be at least 1", ""),
        ("limits.max_rank = '4'", "is a string, but must be an integer", ""),
        ("limits.CONV2D.max_rank = 4", 'no table "CONV2D"', "CONV_2D"),
        ("limits.max_rank = 4.5", "is a number, but must be an integer", ""),
        ("limits.min_rank = inf", "is a number, but must be an integer", ""),
        ("limits.activation = ['RELU7']", 'no activation "RELU7"', "RELU"),
        ("limits.activation = []", "is empty", ""),
        ("limits.nchw = [0]", "must be a boolean", ""),
        ("limits.ADD.nchw = [false]", "[limits.ADD]: unknown key", ""),
        ("limits.CAST.refused_types = [['TENSOR_INT32']]", "not one of", "nncli ops CAST"),
        ("origin.release = 13", "must be a string", ""),
        ("cost.relaxed.time = nan", "[cost.relaxed]: time is nan", ""),
        ("cost.time = 0", "must be positive", ""),
        ("name = ", "not valid TOML", ""),
        ("a = " + "[" * 5000, "nested too deeply", ""),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_with_a_suggestion(profile, text, message, fix):
    with pytest.raises(BadData, match=r"phone\.toml: .*" + re.escape(message)) as caught:
        profile(text)
    assert fix in caught.value.fix


def test_an_api_level_is_not_a_feature_level(profile):
    with pytest.raises(BadData, match="from 1 to 8") as caught:
        profile(level=30)
    assert "feature level 4" in caught.value.fix


def test_the_documented_example_loads(tmp_path):
    page = (ROOT / "formats/profile.md").read_text("utf-8")
    (tmp_path / "p.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    assert open_device(tmp_path / "p.toml").info.name == "my-npu"


@pytest.mark.parametrize(("name", "steps"), [("toy-npu", 4), ("toy-dsp", 1), ("toy-gpu", 1)])
def test_the_samples_partition_the_classifier_and_keep_its_result(name, steps):
    model, image = sample("digits"), np.arange(64, dtype=np.uint8).reshape(1, 8, 8, 1) * 4
    compiled = nncli.compile(model, [str(SAMPLES / f"profiles/{name}.toml"), REFERENCE])
    assert len(compiled.plan.steps) == steps
    expected = nncli.compile(model, [REFERENCE]).run([image])
    np.testing.assert_equal(compiled.run([image]), expected)


def test_a_hash_is_not_rounded(profile):
    b = Builder()
    seeds = np.linspace(0.1, 0.9, 32).reshape(4, 8)
    hashed = b.add("LSH_PROJECTION", seeds, b.input("x", I32, [1, 2]), [1.0], mode=2)
    model = b.model(hashed, relaxed=True)
    devices = profile("relaxed_as_float16 = true"), REFERENCE
    np.testing.assert_equal(*(nncli.compile(model, [d]).run([[[1, 2]]]) for d in devices))
