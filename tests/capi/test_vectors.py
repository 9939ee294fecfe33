"""Android's conformance vectors give the same through C as through Python."""

from itertools import islice

import numpy as np
import pytest

import nncli
from nncli.capi import abi
from tests import vectors
from tests.capi.client import Refused, buffer, describe

REFERENCE = ["nnapi-reference"]
LOOP_NANOSECONDS = 5_000_000  # for a loop that must time out


def through_c(nn, case, sizes):
    model = case.model
    execution = nn.get("Execution_create", nn.compilation(model))
    for index, (o, values) in enumerate(zip(model.inputs.values(), case.inputs, strict=True)):
        type = None if values is None else describe(o.type, values.shape, o.scale, o.zero_point)
        nn.ok("Execution_setInput", execution, index, type, *buffer(values))
    outputs = [np.zeros(size or 1, np.uint8) for size in sizes]
    for index, values in enumerate(outputs):
        nn.ok("Execution_setOutput", execution, index, None, *buffer(values))
    if case.expect_failure:
        nn.ok("Execution_setLoopTimeout", execution, LOOP_NANOSECONDS)
    nn.ok("Execution_compute", execution)
    return [
        (nn.output_shape(execution, index)[1], values[:size].tobytes())
        for index, (values, size) in enumerate(zip(outputs, sizes, strict=True))
    ]


def check(nn, records):
    for record in records:
        earlier = dict(abi.live_handles)
        case = vectors.case_from(record)
        if case.expect_failure:
            with pytest.raises(Refused):
                through_c(nn, case, [o.nbytes or 4096 for o in case.model.outputs.values()])
        else:
            outputs = nncli.compile(case.model, REFERENCE).run(case.inputs).values()
            found = through_c(nn, case, [output.nbytes for output in outputs])
            if case.multinomial_tolerance:
                assert [shape for shape, _ in found] == [output.shape for output in outputs]
            else:
                assert found == [(output.shape, output.tobytes()) for output in outputs], case.name
        for handle in abi.live_handles.keys() - earlier.keys():
            del abi.live_handles[handle]
        yield case.name


@pytest.fixture(autouse=True)
def loaded_devices(nn, configure, shared):
    configure(DEVICES=REFERENCE[0])
    nn.devices()


def test_a_sample(nn):
    assert len(list(check(nn, islice(vectors.records(["V1_3"]), 0, None, 40)))) > 50


@pytest.mark.slow
def test_every_vector(nn):
    assert len(list(check(nn, vectors.records()))) == 9374
