"""Reading and writing models in every format, chosen by file ending."""

from nncli.convert.formats import load, save
from nncli.convert.options import ImportOptions

__all__ = ["ImportOptions", "load", "save"]
