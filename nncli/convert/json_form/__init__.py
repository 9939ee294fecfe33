"""A model as JSON, to read, diff and write by hand. formats/nnm-json.md is its specification.

It is the .nnm description with names in place of numbers. This package only translates the one
into the other; the container's reader checks the result.
"""

from nncli.convert.json_form.reader import from_document, read
from nncli.convert.json_form.writer import write

__all__ = ["from_document", "read", "write"]
