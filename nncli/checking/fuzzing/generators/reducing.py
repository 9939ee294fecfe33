"""Operations along axes: reductions, rankings and normalizations."""

from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.values import ANY, Domain

generates = Generates()

NEAR_ONE = Domain(least=0.75, most=1.28)  # whose long products neither vanish nor overflow


def _along_axis(d: OperationDraft, domain: Domain = ANY) -> None:
    rank = len(d.subject(domain=domain))
    if d.has("axis"):
        d.set(axis=d.axis("axis", rank))


@generates(
    *("MEAN", "REDUCE_SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY")
)
def reduction(d: OperationDraft) -> None:
    rank = len(d.subject(domain=NEAR_ONE if d.operation == "REDUCE_PROD" else ANY))
    if rank == 4 and d.choices.chance("spatial", 0.25):
        d.set(axes=[1, 2])
    else:  # in any order, and with repeats
        d.set(axes=[d.axis(f"axes[{n}]", rank) for n in range(d.choices.integer("axes", 1, rank))])
    d.parameter("keep_dims", most=1)


@generates("ARGMAX", "ARGMIN")
def arg_extremum(d: OperationDraft) -> None:
    _along_axis(d)


@generates("TOPK_V2")
def top_k(d: OperationDraft) -> None:
    d.parameter("k", most=d.subject()[-1])
    d.ignored.add("indices")  # NNAPI does not say how equal values are ordered


@generates("SOFTMAX", "LOG_SOFTMAX")
def softmax(d: OperationDraft) -> None:
    _along_axis(d)
    d.real("beta", 0.1, 4)
    d.fix("y", 1 / 256)


@generates("L2_NORMALIZATION")
def l2_normalization(d: OperationDraft) -> None:
    _along_axis(d)
    if not d.samples["x"].real.any(axis=d.parameter("axis")).all():
        raise Unfit("NNAPI leaves the direction of a zero vector open before feature level 4")
    d.fix("y", 1 / 128, 128)


@generates("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(d: OperationDraft) -> None:
    _along_axis(d)
    d.parameter("radius", most=5)
    d.real("bias", 0.5, 4)
    d.real("alpha", 0.01, 2)
    d.real("beta", 0.25, 1.5)


@generates("INSTANCE_NORMALIZATION")
def instance_normalization(d: OperationDraft) -> None:
    d.subject()
    d.real("gamma", 0.1, 4)
    d.real("beta", -2, 2)
    d.real("epsilon", 0.01, 1)


@generates("RANDOM_MULTINOMIAL")
def random_multinomial(d: OperationDraft) -> None:
    d.subject()
    d.set(seeds=d.choices.stream("seeds").integers(1, 1000, 2))
