"""Reading a .tflite file as the delegate would split it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nncli.convert.formats import with_options
from nncli.convert.options import ImportOptions
from nncli.convert.tflite.importer.reader import Reader
from nncli.errors import BadData
from nncli.files import read_file, reading
from nncli.model import Model
from nncli.runtime.admission import with_kernel_quantization
from nncli.workflows.delegate.nodes import Node
from nncli.workflows.delegate.prediction import Phone, Prediction, predict
from nncli.workflows.delegate.view import View, with_work_of


class Delegated(NamedTuple):
    model: Model  # see view.py
    prediction: Prediction
    subgraph: int  # the one that the model stands for

    @property
    def taken(self) -> list[int]:
        return sorted({number for partition in self.partitions for number in partition})

    @property
    def partitions(self) -> list[list[int]]:
        """The numbers of that subgraph's nodes, with those that widen their float16 weights."""
        found = [each for each in self.prediction.partitions if each[0].subgraph == self.subgraph]
        widening = [n for n in self.prediction.left if n.widens_weights]

        def numbers(partition: list[Node]) -> list[int]:
            read = {x for node in partition for x in node.inputs}
            widened = (node for node in widening if node.inputs[0] in read)
            return sorted(node.number for node in (*partition, *widened))

        return list(map(numbers, found))


def load_delegated(path: Path, phone: Phone, options: ImportOptions) -> Delegated:
    with reading(path):
        if path.suffix.lower() != ".tflite":
            raise BadData("TFLite's delegate takes only .tflite files", "convert the model first")
        reader = Reader(read_file(path), replace(options, one_size=True))
        exact = reader.model()
        prediction = predict(reader, phone)
        view = View(prediction, reader.entry.subgraph, phone.feature_level)
        main = with_work_of(exact.main, reader.lowered_by(view.lower))
        model = with_kernel_quantization(_of_one_size(Model(main, source=exact.source), reader))
        return Delegated(with_options(model, options), prediction, reader.entry.subgraph)


def _of_one_size(model: Model, reader: Reader) -> Model:
    """The delegate decides for one size. Marked so, the model can say how to ask about another."""
    operands = list(model.main.operands)
    for index, axes in zip(model.main.inputs, reader.dynamic_axes, strict=False):
        operands[index] = replace(operands[index], dynamic_axes=axes)
    source = replace(model.source, sizes_folded=any(reader.dynamic_axes))
    return replace(model, main=replace(model.main, operands=tuple(operands)), source=source)
