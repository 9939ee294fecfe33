"""The printer, the verifier, and each pass alone."""

from dataclasses import replace

import numpy as np
import pytest

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.float_math import exp
from nncli.compiler.ir.formulas import Formula
from nncli.compiler.ir.layers import Jump, Label, MatMul, Program
from nncli.compiler.ir.printer import formula_text, program_text
from nncli.compiler.ir.verifier import InvalidProgram, verify
from nncli.compiler.ir.views import Role, allocate
from nncli.compiler.lowering import lower
from nncli.compiler.passes.fusion import fuse
from nncli.compiler.passes.memory import plan_memory
from nncli.compiler.passes.placement import place
from nncli.compiler.passes.pruning import prune
from nncli.compiler.pipeline import passes
from nncli.compiler.schedule import schedule
from nncli.graph import validate
from tests.compiler.harness import S8, U8, Net
from tests.compiler.isas import TARGETS

FLOAT = np.dtype(np.float32)


def program_of(body, shape=(4, 8)):
    build, x = ProgramBuilder(), allocate(FLOAT, shape, role=Role.INPUT)
    result = body(build, x)
    y = build.copy(allocate(FLOAT, result.shape, role=Role.OUTPUT), result)
    return Program(build.steps, [x], [y])


def block(type=U8):
    net = Net(type)
    x = net.weighted("CONV_2D", net.feed((1, 9, 9, 5)), (24, 1, 1, 5), padding="SAME")
    y = net.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, 24), padding="SAME")
    return lower(validate(net.model(net.add("ADD", x, y, output=net.result(0.3)))).model.main)


def kinds(program):
    return [type(step).__name__ for step in program.steps]


def test_a_program_prints():
    program = program_of(lambda b, x: b.map(FLOAT, lambda a: a * exp(a), x.transpose((1, 0))))
    assert program_text(program).splitlines() == [
        "input %0: 32 × float32",
        "output %1: 32 × float32",
        "temporary %2: 32 × float32",
        "",
        "%2[4, 8] = Map",
        "    epilogue: (x0) -> (x0 * exp(x0))",
        "    operands: %0[4, 8]",
        "%1[8, 4] = Map",
        "    operands: %2[8, 4] by [1, 8]",
    ]


def test_a_value_that_is_used_twice_prints_once():
    formula = Formula.trace(lambda x: (y := x + 1) * y, FLOAT)
    assert formula_text(formula) == "(x0) -> v0 = (x0 + 1); (v0 * v0)"


def test_formulas_are_typed():
    with pytest.raises(TypeError, match="cannot combine float32 with int32"):
        Formula.trace(lambda a, b: a + b, FLOAT, np.dtype(np.int32))


@pytest.mark.parametrize("isa", TARGETS)
def test_every_pass_leaves_a_program_that_verifies_and_prints(isa):
    program = block()
    verify(program)
    for run in passes(TARGETS[isa]):
        program = run(program)
        verify(program)
        assert "Depthwise" in program_text(program)


DAMAGE = {
    "reaches elements 1 to 32": lambda layer: replace(
        layer, output=replace(layer.output, offset=1)
    ),
    "writes to a read-only buffer": lambda layer: replace(layer, output=layer.operands[0]),
    "nothing has written": lambda layer: replace(layer, operands=(allocate(FLOAT, (4, 8)),)),
    "shape is not the output's": lambda layer: replace(layer, output=layer.output.slice(0, 0, 2)),
    r"must be \(float32\) -> int32": lambda layer: replace(layer, output=allocate("i4", (4, 8))),
    "label is not in the program": lambda layer: Jump(Label()),
    "not one boolean": lambda layer: Jump(None, unless=layer.operands[0]),
    "nothing writes output 0": lambda layer: Label(),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_the_verifier_names_the_broken_rule(problem):
    program = program_of(lambda _, x: x)
    with pytest.raises(InvalidProgram, match=problem):
        verify(replace(program, steps=[DAMAGE[problem](program.steps[0])]))


def test_the_verifier_checks_a_products_shapes():
    program = block()
    first = program.steps[0]
    assert isinstance(first, MatMul)
    program.steps[0] = replace(first, weights=first.weights.slice(3, 0, 4))
    with pytest.raises(InvalidProgram, match=r"step 0 \(MatMul\): its shapes do not agree"):
        verify(program)


def test_pruning_drops_what_nothing_reads():
    program = program_of(lambda b, x: [b.map(FLOAT, abs, b.map(FLOAT, exp, x)), x][1])
    assert (len(program.steps), len(prune(program).steps)) == (3, 1)


def test_fusion_joins_both_uses_of_a_value():
    def body(build, x):
        doubled = build.map(FLOAT, lambda a: a * 2, x)
        return build.map(FLOAT, lambda a, b: a * b, doubled, build.map(FLOAT, exp, doubled))

    (layer,) = fuse(program_of(body)).steps
    assert formula_text(layer.epilogue) == "(x0) -> v0 = (x0 * 2); (v0 * exp(v0))"


def test_placement_makes_a_value_inside_its_padding():
    def body(build, x):
        shared = build.map(FLOAT, exp, x)
        padded = build.pad(shared, [(1, 1), (2, 2)])
        return build.map(FLOAT, lambda a, b: a + b, shared, padded.slice(0, 0, 4).slice(1, 0, 8))

    program = place(program_of(body))
    assert kinds(program) == ["Map", "Border", "Map"]
    assert (program.steps[0].output.offset, program.steps[0].output.strides) == (14, (12, 1))


def test_a_chain_of_layers_needs_two_buffers():
    def body(build, x):
        for _ in range(6):
            x = build.map(FLOAT, exp, x)
        return x

    assert set(plan_memory(program_of(body)).values()) == {0, 128}


@pytest.mark.parametrize("type", [U8, S8], ids=str)
def test_activations_are_stored_as_the_target_multiplies_them(type):
    program = place(fuse(block(type)))
    stored = {isa: schedule(program, t).layers[-1].input.element for isa, t in TARGETS.items()}
    assert {isa: element.storage.name for isa, element in stored.items()} == {
        **dict.fromkeys(["portable", "avx2", "avx512", "neon"], "int16"),
        **dict.fromkeys(["avx-vnni", "avx512-vnni"], "uint8"),
        **dict.fromkeys(["neon-dot", "neon-i8mm"], "int8"),
    }


def test_another_storage_holds_the_same_values():
    element = Element.quantized(np.uint8, 200)
    signed = element.stored_as(np.dtype(np.int8))
    assert (signed.zero_point, signed.lowest, signed.highest) == (72, -200, 55)
    assert signed.encode(np.array([-200, 0, 55], np.int16)).tolist() == [-128, 72, 127]


def test_a_small_buffer_does_not_split_the_room_that_a_large_one_needs():
    net = Net()
    x = net.feed((8, 16))
    for width in (400, 16, 448, 16):
        x = net.weighted("FULLY_CONNECTED", x, (width, x.operand.shape[-1]))
    offsets = plan_memory(net.check(None, x).program)
    assert max(at + buffer.nbytes for buffer, at in offsets.items()) == 8 * (448 + 16) * 4
