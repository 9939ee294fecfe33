"""What nncli says that TFLite's delegate does with a file."""

import nncli
from nncli.convert.options import ImportOptions
from nncli.workflows.delegate.adapting import adapt_for_delegate
from nncli.workflows.delegate.devices import phone_with
from nncli.workflows.delegate.loading import load_delegated


def _phone(devices):
    return phone_with([f"feature-level-{each}" if type(each) is int else each for each in devices])


def delegated(path, *devices):
    """A device may be given as a feature level."""
    return load_delegated(path, _phone(devices)[0], ImportOptions())


def compiled(path, *devices):
    return nncli.compile(delegated(path, *devices).model, _phone(devices)[1])


def adapted(source, target, level):
    """Writes `target`, and returns what is left."""
    phone, _ = _phone([level])
    adaptation = adapt_for_delegate(nncli.load(source), phone, approximate=False)
    nncli.save(adaptation.model, target)
    return adaptation.left
