"""Any extension's operation. Its declaration rejects the guesses that are wrong."""

from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.values import ANY, POSITIVE, Domain
from nncli.ops.arguments import Float, Ints, Many, Tensor

DOMAINS = (ANY, POSITIVE, Domain(least=1, most=32, is_signed=False))


def from_declaration(d: OperationDraft) -> None:
    """Each further tensor gets the first one's last extents, or else extents drawn from them."""
    domain = d.choices.pick("domain", DOMAINS)
    names = [
        name
        for a in d.form.arguments
        if isinstance(a, Tensor)
        for name in (
            [f"xs[{n}]" for n in range(a.at_least + 1)] if isinstance(a, Many) else [a.name]
        )
    ]
    if not names or any(name.partition("[")[0] not in d.signature.arguments for name in names):
        raise Unfit("its inputs cannot be generated")
    first, *others = names
    if d.choices.chance("one_element", 0.25):
        dims = d.input(first, (1,) * d.ranks(first)[0], domain).value.shape
    else:
        dims = d.subject(first, domain)
    for name in others:
        ranks = d.ranks(name)
        rank = min(max(len(dims), ranks[0]), ranks[-1])
        own = ((1,) * rank + dims)[-rank:]
        if d.choices.chance(f"{name}.shuffled", 0.4):
            own = tuple(d.choices.pick(f"{name}.axis{axis}", (1, *dims)) for axis in range(rank))
        d.data(name, own, domain)
    for argument in d.form.arguments:
        if isinstance(argument, Float):
            least = max((n for n in (argument.min, argument.above) if n is not None), default=-2)
            d.real(argument.name, least, least + 4 if argument.max is None else argument.max)
        elif isinstance(argument, Ints):
            count = d.choices.integer(f"{argument.name}.count", 1, len(dims))
            values = [d.choices.integer(f"{argument.name}{n}", 0, 3) for n in range(count)]
            d.parameters[argument.name] = values
