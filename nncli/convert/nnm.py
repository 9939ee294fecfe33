"""The native format."""

from pathlib import Path
from typing import BinaryIO

from nncli import container
from nncli.convert.options import ImportOptions
from nncli.files import read_file
from nncli.model import Model


def read(path: Path, options: ImportOptions) -> Model:
    return container.decode(read_file(path))


def write(model: Model, file: BinaryIO) -> None:
    container.write(model, file)
