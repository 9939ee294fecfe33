"""nncli's own extension: operations that models commonly need, and NNAPI lacks.

They are declared like the standard ones, and every catalog knows them. This module holds only
their codes; the declarations are imported when a model first uses one.
"""

from nncli.model import EXTRA_EXTENSION, ExtensionCode

FAIL = ExtensionCode(EXTRA_EXTENSION, 0)
