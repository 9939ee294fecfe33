"""Android's .mod.py test specs.

Executing a spec, with the names that `language` defines, creates `operands`, models and examples.
Each example becomes an immutable `draft`. `variations` derive more drafts from it, and `expansion`
turns those into test cases.
"""

from nncli.checking.specs.expansion import SpecCase, expand
from nncli.checking.specs.mistakes import SpecMistake

__all__ = ["SpecCase", "SpecMistake", "expand"]
