"""What is written loads in LiteRT, with XNNPACK and without, and gives the model's results."""

import io
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.checking.case import Case, Status, judge_outputs
from nncli.checking.fuzzing import draft
from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.growing import Grower, OperationSet, alone
from nncli.checking.fuzzing.recipe import RecipeStep, fuzzed_extra, kinds_of, recipe_of
from nncli.checking.fuzzing.trial import as_case, cases_of, criteria_for
from nncli.convert.tflite.exporter.differences import difference
from nncli.convert.tflite.exporter.writer import write
from nncli.convert.tflite.format.parsing import parse
from nncli.errors import ProblemsFound
from nncli.graph import Builder
from nncli.model import TENSOR_INT64, ChannelQuantization, OperandType, constant, tensor
from nncli.ops import Trait, extra, standard_operations
from nncli.ops.common.gates import GATES
from tests.tflite_files import (
    PLAIN_KERNELS,
    REFERENCE_KERNELS,
    USUAL_KERNELS,
    floats,
    invoked,
    litert_outputs,
    stored,
)

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")

F32, Q8 = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_QUANT8_ASYMM_SIGNED
I32 = OperandType.TENSOR_INT32
PER_CHANNEL = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL


def written(model):
    file = io.BytesIO()
    write(model, file)
    return file.getvalue()


def check_case(case, kinds=(USUAL_KERNELS, PLAIN_KERNELS)):
    content = written(case.model)
    for kernels in kinds:
        outputs = litert_outputs(content, list(map(np.asarray, case.inputs)), kernels)
        outcome = judge_outputs(case, dict(zip(case.model.outputs, outputs, strict=True)))
        assert outcome.status is Status.PASSED, f"{case.name} on {kernels}: {outcome.message}"


def check(model, *inputs):
    expected = nncli.compile(model, ["nnapi-reference"]).run(inputs)
    check_case(Case("", model, inputs, list(expected.values())))


def can_be_written(model):
    try:
        written(model)
    except ProblemsFound:
        return False
    return not any(difference(model.main, operation) for operation in model.main.operations)


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 300), marks=pytest.mark.slow)])
def test_random_graphs(seeds):
    own = fuzzed_extra()
    names = [*standard_operations(), *(f"{own.name}:{op.name}" for op in own.operations)]
    kinds = tuple(kind for name in names for kind in kinds_of(name, [own]))
    grower = Grower(OperationSet(kinds), exact=False, accepts=can_be_written)
    for seed in seeds:
        nodes = grower.grow(seed)
        case = as_case(nodes, exact=False, name=f"seed {seed}")
        check_case(replace(case, criteria=criteria_for(recipe_of(nodes))))


@pytest.mark.parametrize(("x", "alpha"), [([9], [4, 9]), ([3, 1], [5]), ([2, 1, 3], [2, 1, 4, 1])])
def test_a_prelu_whose_alpha_broadcasts_the_input(x, alpha):
    b = Builder()
    y = b.add("PRELU", b.input("x", F32, x), b.input("alpha", F32, alpha))
    check(b.model(y), floats(*x), floats(*alpha))


def lstm_cell(side, inputs, units, outputs, aux, normalized):
    cell = {"output_state": floats(2, outputs), "cell_state": floats(2, units)}
    for gate in GATES:
        cell[f"input_to_{gate}"], cell[f"{gate}_bias"] = floats(units, inputs), floats(units)
        cell[f"recurrent_to_{gate}"] = floats(units, outputs)
        cell |= {f"aux_to_{gate}": floats(units, aux)} if aux else {}
        cell |= {f"{gate}_norm": floats(units)} if normalized else {}
    cell |= {"projection": floats(outputs, units)} if outputs != units else {}
    return {side + name: value for name, value in cell.items()}


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize(
    ("backward", "aux_weights", "normalized"),
    [((4, 3, 3), 0, False), ((4, 5, 2), 4, False), ((6, 5, 5), 0, False), ((4, 5, 5), 0, True)],
)
def test_a_bidirectional_lstm_with_unlike_cells(backward, aux_weights, normalized, time_major):
    b = Builder()
    arguments = lstm_cell("fw_", 4, 5, 5, aux_weights, normalized)
    arguments |= lstm_cell("bw_", *backward, aux_weights, normalized)
    leading = (3, 2) if time_major else (2, 3)
    arguments |= {"x": b.input("x", F32, [*leading, 4]), "aux": floats(*leading, backward[0])}
    results = b.add_many(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        activation="TANH",
        time_major=time_major,
        merge_outputs=time_major,
        outputs=6 - time_major,
        **arguments,
    )
    check(b.model(*results), floats(*leading, 4))


def test_equal_bytes_compare_equal():
    b, values = Builder(), stored(9, 1)
    x = b.input("x", Q8, [9, 30], 0.0355039, -106)
    y = b.add("EQUAL", constant(values, Q8, scale=0.0355039, zero_point=-106), x)
    check(b.model(y), values.repeat(30, axis=1))


def test_a_constant_of_one_element_adds_its_axes():
    b = Builder()
    x = b.input("x", Q8, [250], 0.5)
    y = b.add("ADD", constant([[[7]]], Q8, scale=0.25), x, output=tensor(Q8, scale=1.0))
    check(b.model(b.add("ADD", x, y, output=tensor(Q8, scale=2.0))), stored(250))


def test_dequantized_weights_can_be_an_output():
    b = Builder()
    weights = constant(stored(2, 3), PER_CHANNEL, channels=ChannelQuantization(0, (0.5, 2)))
    check(b.model(b.add("DEQUANTIZE", weights)))


def test_a_channel_whose_every_step_saturates():
    b = Builder()
    scales = ChannelQuantization(0, (0.001, 1000))
    filter = constant(np.ones((2, 1, 1, 1)), PER_CHANNEL, channels=scales)
    x, y = b.input("x", Q8, [1, 1, 3, 1], 1.0), tensor(Q8, scale=0.001, zero_point=-128)
    model = b.model(b.add("CONV_2D", x, filter, np.int32([0, 0]), padding="VALID", output=y))
    check(model, np.int8([-1, 0, 1]).reshape(1, 1, 3, 1))


def test_splitting_and_joining_seven_axes():
    b, shape = Builder(), [2, 1, 2, 4, 1, 2, 3]
    parts = b.add_many("SPLIT", b.input("x", F32, shape), axis=3, count=2, outputs=2)
    check(b.model(b.add(extra.WIDENED["CONCATENATION"], *parts, axis=5)), floats(*shape))


def test_broadcasting_nine_axes():
    b = Builder()
    y = b.add("MAXIMUM", b.input("x", F32, [2, 1] * 4 + [2]), floats(*[1, 2] * 4, 1))
    check(b.model(y), floats(*[2, 1] * 4, 2))


@pytest.mark.parametrize("declaration", fuzzed_extra().operations, ids=lambda d: d.name)
def test_every_type_of_an_extra_operation_at_ranks_up_to_ten(declaration, monkeypatch):
    monkeypatch.setattr(draft, "HIGHEST_EXTRA_RANK", 10)
    grower = Grower(OperationSet(()), exact=False)
    for kind in kinds_of(f"nncli.extra:{declaration.name}", [fuzzed_extra()]):
        cases = []
        for seed in range(kind.row_index * 100, kind.row_index * 100 + 100):
            with suppress(Unfit):
                node = grower.build(RecipeStep(kind, seed), 1024, {})
                # TFLite's options are constants, and its int8 LSTM lacks some of ours.
                may_be_refused = node.step.draws["late"].value or "LSTM" in declaration.name
                if not may_be_refused or can_be_written(alone(node)):
                    cases += cases_of([node], exact=False)
            if len(cases) == 3:
                break
        assert cases
        for case in cases:
            compared = (
                replace(case, expected=[None]) if Trait.RANDOM in declaration.traits else case
            )
            check_case(compared, (USUAL_KERNELS, PLAIN_KERNELS, REFERENCE_KERNELS))


@pytest.mark.parametrize(("type", "dtype"), [(I32, np.int32), (TENSOR_INT64, np.int64)])
def test_integer_division_is_exact_for_all_values(type, dtype):
    b, info, rng = Builder(), np.iinfo(dtype), np.random.default_rng(0)
    drawn = rng.integers(info.min, info.max, 200, dtype) >> rng.integers(0, info.bits, 200)
    x = np.array([0, 1, -1, 2, -2, 3, info.min, info.min + 1, info.max, *drawn], dtype)
    pair = b.input("a", type, (x.size, 1)), b.input("b", type, x.shape)
    model = b.model(b.add(extra.WIDENED["DIV"], *pair), b.add(extra.FLOOR_MOD, *pair))
    with np.errstate(all="ignore"):
        check_case(Case("", model, [x[:, None], x], np.divmod(x[:, None], x), exact=True))


def test_random_numbers_are_uniform_and_new_in_each_run():
    b = Builder()
    interpreter = invoked(written(b.model(b.add(extra.RANDOM_UNIFORM, dims=[9999], seed=0))), [])
    index = interpreter.get_output_details()[0]["index"]
    first = interpreter.get_tensor(index)
    interpreter.invoke()
    assert np.abs(np.sort(first) - np.linspace(0, 1, first.size)).max() < 0.02
    assert abs(np.corrcoef(first, interpreter.get_tensor(index))[0, 1]) < 0.04


@pytest.mark.parametrize("device", ["cpu-jit", "nnapi-reference", "litert-cpu"])
def test_a_branch_that_must_fail_does_so_only_when_it_is_taken(device, tmp_path):
    def branch(fails):
        b = Builder()
        x = b.input("x", F32, [2, 3])
        message = constant(list(b"no"), OperandType.TENSOR_QUANT8_ASYMM, scale=1.0)
        if fails:
            return b.graph(*b.operation(extra.FAIL, [message], [tensor(F32, [2, 3])]))
        return b.graph(b.add("NEG", x))

    b, x = Builder(), floats(2, 3)
    inputs = b.input("fails", OperandType.TENSOR_BOOL8, [1]), b.input("x", F32, [2, 3])
    model = b.model(b.add("IF", inputs[0], branch(True), branch(False), inputs[1]))
    nncli.save(model, tmp_path / "model.tflite")
    compiled = nncli.compile(nncli.load(tmp_path / "model.tflite"), [device])
    np.testing.assert_equal(list(compiled.run([[False], x]).values()), [-x])
    with pytest.raises(nncli.NnapiError):
        compiled.run([[True], x])


@pytest.mark.parametrize(("is_read_again", "copies"), [(True, 1), (False, 0)])
def test_arithmetic_on_a_reshaped_tensor_does_not_overwrite_it(is_read_again, copies):
    b = Builder()
    shifted = b.add("ADD", b.add("NEG", b.input("x", F32, (3, 4))), [1.0])
    doubled = b.add("MUL", b.add("RESHAPE", shifted, new_shape=[12]), [2.0])
    model = b.model(b.add("ABS", doubled), *[b.add("TANH", shifted)] if is_read_again else [])
    check(model, floats(3, 4))
    assert len(parse(written(model)).subgraphs[0].operators) == len(model.main.operations) + copies
