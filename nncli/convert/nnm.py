"""The native format."""

from typing import BinaryIO

from nncli import container
from nncli.convert.options import ImportOptions
from nncli.model import Model


def read(content: memoryview, options: ImportOptions) -> Model:
    return container.decode(content)


def write(model: Model, file: BinaryIO) -> None:
    container.write(model, file)
