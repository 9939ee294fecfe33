"""Which nodes the delegate takes, and where it goes wrong."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from nncli.convert.tflite.importer.lowerings import IMPORTS
from nncli.workflows.delegate.rules import RULES
from tests import ROOT
from tests.tflite_files import (
    File,
    assert_agree,
    const,
    floats,
    litert_outputs,
    options,
    out,
    reasons,
)
from tests.workflows.delegate.files import OFFERS, TROUBLES, chain, f32, finished, settled
from tests.workflows.delegate.harness import compiled, delegated

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")

TOY_DSP = ROOT / "samples/profiles/toy-dsp.toml"


@pytest.mark.parametrize("name", OFFERS)
def test_an_operator_is_taken_from_its_level_and_left_below_it(name, tmp_path):
    file, level = OFFERS[name]
    path = file.save(tmp_path)
    if level:
        assert delegated(path, level).taken == delegated(path, 8).taken == [0]
    if level != 1:
        view = delegated(path, level - 1 if level else 8)
        assert not view.taken and not view.prediction.failure
        assert reasons(view.model)[0].startswith("the delegate ")


@pytest.mark.parametrize("level", [3, 8])
@pytest.mark.parametrize("name", TROUBLES)
def test_a_trouble_is_traced_to_its_node(name, level, tmp_path):
    trouble = TROUBLES[name]
    view = delegated(trouble.file.save(tmp_path), level)
    prediction = view.prediction
    if level not in trouble.levels:
        assert view.taken and not prediction.troubles()
        return
    if trouble.effect == "changes a result":
        (finding,) = prediction.distortions
        assert finding.node.number in view.taken
    else:
        finding = prediction.failure
        assert not view.taken
        assert prediction.fails_when_run == (trouble.effect == "fails when run")
    assert finding.node.number == trouble.node
    assert trouble.cause in finding.cause


def test_a_shape_from_constants_and_extents_is_known_in_time(tmp_path):
    file, x = File(), f32(2, 3)
    shape = file.main.add("SHAPE", [x], out("int32"), options("Shape", outType=2))
    doubled = file.main.add("MUL", [shape, [2, 1]], out("int32"), options("Mul"))
    tiled = file.main.add("RESHAPE", [f32(12), doubled])
    view = delegated(finished(file, file.main.add("RELU", [tiled])).save(tmp_path), 3)
    assert not view.prediction.failure and view.taken == [3]


def test_only_the_three_largest_partitions_are_kept(tmp_path):
    runs = ["NEG"] * 2, ["ABS"], ["NEG"] * 3, ["NEG"] * 2
    file = chain(*(builtin for run in runs for builtin in (*run, "CEIL")))
    view = delegated(file.save(tmp_path), 4)
    assert view.partitions == [[0, 1], [5, 6, 7], [9, 10]]
    assert view.model.main.operations[3].reason.endswith("its 3 largest partitions, of 4")


def test_a_partition_reaches_past_a_node_that_it_does_not_need(tmp_path):
    file, x = File(), f32(4)
    first, aside = file.main.add("NEG", [x]), file.main.add("CEIL", [x])
    path = finished(file, file.main.add("ABS", [first]), aside).save(tmp_path)
    assert delegated(path, 4).partitions == [[0, 2]]


def test_a_partition_does_not_reach_past_a_node_that_the_file_orders_before_it(tmp_path):
    file, x = File(), f32(4)
    first, aside = file.main.add("NEG", [x]), file.main.add("CEIL", [x])
    finished(file, file.main.add("ABS", [first]), aside)
    # Version 1, one subgraph, and its one edge, from node 1 to node 2. Nodes are stored doubled.
    file.model.buffers.append(schema.BufferT(np.uint8([1, 1, 1, 2, 4])))
    file.model.metadata = [
        schema.MetadataT("model_control_dependencies", len(file.model.buffers) - 1)
    ]
    assert delegated(file.save(tmp_path), 4).partitions == [[0], [2]]


def test_a_window_keeps_its_two_axes_apart(tmp_path):
    steps = {"strideH": 2, "strideW": 3, "padding": schema.Padding.VALID}
    spaced = steps | {"dilationHFactor": 1, "dilationWFactor": 2}
    for builtin, constants, table in (
        ("MAX_POOL_2D", [], options("Pool2D", filterHeight=3, filterWidth=2, **steps)),
        ("CONV_2D", [floats(2, 2, 2, 2), floats(2)], options("Conv2D", **spaced)),
    ):
        file = settled(builtin, [f32(1, 9, 9, 2), *constants], None, table)
        model = compiled(file.save(tmp_path), 3)
        assert not reasons(model.model)
        expected = litert_outputs(file.to_bytes(), file.values)
        assert_agree(model.run(file.values).values(), expected)


def test_what_a_device_refuses_goes_to_tflite_and_not_to_the_cpu_of_nnapi(tmp_path):
    path = chain("SIN").save(tmp_path)
    model = compiled(path, TOY_DSP, "nnapi-reference")
    assert [step.device for step in model.plan.steps] == ["litert-cpu"]
    assert "but it is refused (toy-dsp" in reasons(model.model)[0]
    assert compiled(path, "nnapi-reference").plan.steps[0].device == "nnapi-reference"


def test_float16_weights_are_widened_but_one_refusal_then_loses_everything(tmp_path):
    file = File()
    weights = file.main.add("DEQUANTIZE", [const(floats(3), "float16")])
    total = file.main.add("ADD", [f32(3), weights], None, options("Add"))
    path = finished(file, file.main.add("SIN", [total])).save(tmp_path)
    assert delegated(path, 3).taken == [0, 1, 2]
    (profile := tmp_path / "adder.toml").write_text(
        'name = "adder"\nfeature_level = 3\n[operations]\nTENSOR_FLOAT32 = ["ADD"]'
    )
    view = delegated(path, profile)
    assert not view.taken and "takes nothing once a device refuses" in reasons(view.model)[0]


def test_a_partition_of_constants_fails(tmp_path):
    file = File()
    constant = file.main.add("NEG", [np.float32([1, 2])])
    path = finished(file, file.main.add("ATAN2", [f32(2), constant])).save(tmp_path)
    assert "reads only constants" in delegated(path, 4).prediction.failure.cause


def test_every_builtin_that_it_takes_has_a_lowering():
    assert RULES.keys() <= IMPORTS.keys()
