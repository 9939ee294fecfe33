"""The readers under test. A sample is one byte, which picks the file's ending, and the file."""

import json
from collections.abc import Callable
from typing import NamedTuple

from nncli.model import Lifetime
from nncli.tensors import ENDINGS
from tests.container import by_the_book
from tests.fuzzing import seeds, verdict
from tests.fuzzing.mutation import mutate_bytes, mutate_message, mutate_tree

CHECKSUM_BYTES = 34
SHARE_OF_BLIND_CHANGES = 0.15


class Target(NamedTuple):
    endings: tuple[str, ...]
    make_seeds: Callable
    check_file: Callable
    restructure: Callable | None = None  # decodes a file, changes it and encodes it again
    repair: Callable = bytes  # after a blind change

    def seeds(self):
        for ending, content in self.make_seeds():
            yield bytes([self.endings.index(ending)]) + content

    def mutate(self, sample, rng, blindly=mutate_bytes):
        head, content = sample[:1] or b"\0", sample[1:]
        for _ in range(5 if self.restructure and rng.random() > SHARE_OF_BLIND_CHANGES else 0):
            try:
                return head + self.restructure(content, rng)
            except Exception:  # the file no longer decodes, or the change cannot be encoded
                continue
        return head + self.repair(blindly(content, rng))

    def save(self, sample, stem):
        path = stem.with_suffix(self.endings[sum(sample[:1]) % len(self.endings)])
        path.unlink(missing_ok=True)  # a tensor file may still be mapped
        path.write_bytes(sample[1:])
        return path


def _restructure_nnm(content, rng):
    description, blobs = by_the_book.read(content)
    if rng.random() < 0.6:  # so that the model stays valid when a change gives other shapes
        for operand in description["graphs"][0]["operands"]:
            if operand["lifetime"] in (Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_OUTPUT):
                operand["shape"] = None
    mutate_tree([description["graphs"], description["extensions"], blobs], rng)
    return by_the_book.write(description, blobs, single_floats=False, version=2)


def _reseal(content):
    return by_the_book.seal(content[:-CHECKSUM_BYTES])


def _restructure_json(content, rng):
    document = json.loads(content)
    mutate_tree(document, rng)
    return json.dumps(document).encode()


def _restructure_tflite(content, rng):
    from nncli.convert.tflite.format.parsing import parse
    from tests.tflite_files import File

    file = File()
    file.model = parse(content)
    mutate_tree(file.model, rng)
    return file.to_bytes()


def _restructure_onnx(content, rng):
    import onnx

    model = onnx.ModelProto.FromString(content)
    mutate_message(model, rng)
    return model.SerializeToString()


TARGETS = {
    "nnm": Target((".nnm",), seeds.nnm, verdict.check_model, _restructure_nnm, _reseal),
    "json": Target((".json",), seeds.json_form, verdict.check_model, _restructure_json),
    "tflite": Target((".tflite",), seeds.tflite, verdict.check_model, _restructure_tflite),
    "onnx": Target((".onnx",), seeds.onnx, verdict.check_model, _restructure_onnx),
    "tensors": Target(ENDINGS, seeds.tensors, verdict.check_tensor),
}
