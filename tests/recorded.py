"""What Android's own validator and CPU executor answered for small models.

`../shared/README.md` describes the two files. Tests that read them take the `shared` fixture.
"""

import base64
import json
import lzma
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nncli.convert.json_form import from_document
from tests import SHARED

RESULT_COUNT, VERDICT_COUNT = 3789, 8002


def _records(file, every):
    with lzma.open(SHARED / "recorded" / file, "rt") as lines:
        yield from map(json.loads, islice(lines, 0, None, every))


@dataclass
class Result:
    """A model, its inputs (None where omitted), and the outputs that Android computed."""

    name: str
    model: object
    inputs: list
    outputs: list

    def difference(self, outputs):
        """How these outputs, in model order, differ from Android's; "" if in no element."""
        for position, (actual, wanted) in enumerate(zip(outputs, self.outputs, strict=True)):
            where = f"{self.name}, output {position}"
            if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
                return f"{where} is {actual.dtype}{actual.shape}, not {wanted.dtype}{wanted.shape}"
            if unequal := np.count_nonzero(actual != wanted):
                return f"{where} differs in {unequal} of {wanted.size} elements"
        return ""


def results(operations=(), every=1):
    """One recorded result in `every`; with `operations`, only of those so named."""

    def arrays(stored, operands):
        return [
            fields
            and np.frombuffer(base64.b64decode(fields["data"]), operand.type.dtype).reshape(
                fields["shape"]
            )
            for fields, operand in zip(stored, operands.values(), strict=True)
        ]

    for record in _records("results.jsonl.xz", every):
        if not operations or record["name"].split("-")[0] in operations:
            model = from_document(record["model"])
            inputs = arrays(record["inputs"], model.inputs)
            yield Result(record["name"], model, inputs, arrays(record["outputs"], model.outputs))


def verdicts(every=1):
    """Records with a `name`, a `model` in JSON form, a `verdict` and maybe a `feature_level`."""
    return _records("verdicts.jsonl.xz", every)
