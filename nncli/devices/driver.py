"""The interface between the runtime and a device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, Flag, StrEnum, auto
from pathlib import Path
from traceback import walk_tb
from typing import NamedTuple, Protocol, cast

from nncli import limits
from nncli.errors import BrokenPromise
from nncli.model import Array, FeatureLevel, Graph, OperandType, Operation
from nncli.ops import Clock, Extension

KEEPS_INPUTS = "run must leave its inputs unchanged"


class DeviceType(Enum):
    OTHER = "other"
    CPU = "cpu"
    GPU = "gpu"
    ACCELERATOR = "accelerator"


class Preference(StrEnum):
    FAST_SINGLE_ANSWER = "fast-single-answer"
    SUSTAINED_SPEED = "sustained-speed"
    LOW_POWER = "low-power"


class Cost(NamedTuple):
    """Relative to the reference, which costs 1. Lower is better."""

    time: float = 1.0
    power: float = 1.0


@dataclass(frozen=True)
class Performance:
    default: Cost = field(default_factory=Cost)
    # Keyed by the type of an operation's first input.
    by_type: Mapping[OperandType, Cost] = field(default_factory=dict)
    relaxed: Cost | None = None  # the cost of float32 in a relaxed model
    if_cost: Cost | None = None
    while_cost: Cost | None = None


@dataclass(frozen=True)
class UnstatedPerformance(Performance):
    """The costs of a device that states none.

    They equal the reference's, and a tie goes to whichever device was named first.
    """


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    type: DeviceType = DeviceType.OTHER
    version: str = ""
    feature_level: FeatureLevel = FeatureLevel.FL8
    extensions: tuple[Extension, ...] = ()
    performance: Performance = field(default_factory=UnstatedPerformance)
    exact: bool = False  # its quantized results equal the reference's in every element
    description: str = ""

    def __post_init__(self) -> None:
        kinds = {
            "name": str,
            "type": DeviceType,
            "version": str,
            "feature_level": int,
            "performance": Performance,
            "description": str,
        }
        for name, kind in kinds.items():
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(f"DeviceInfo's {name} is {value!r:.40}, not a {kind.__name__}")
        if not all(isinstance(extension, Extension) for extension in self.extensions):
            raise TypeError("DeviceInfo's extensions must each be an Extension")


@dataclass(frozen=True)
class Refusal:
    """Why a device does not take an operation."""

    reason: str  # with the actual value: "stride is 4, but the limit is 2"
    cause: str = ""  # without the value, so that reports can group refusals: "stride above 2"
    fix: str = ""


ONLY_RELAXED = Refusal(
    "it takes float32 only in a relaxed model",
    fix="if float16's precision will do, give --relaxed, and allow float16 in the app",
)


def refusal_inside(answers: Mapping[Graph, Sequence[Refusal | None]]) -> Refusal | None:
    """The refusal of an IF or WHILE, if the device refuses an operation in these branches of it."""
    for branch, refusals in answers.items():
        for index, refusal in enumerate(refusals):
            if refusal is None:
                continue
            if branch.branches(branch.operations[index]):
                return refusal  # it names the innermost operation already
            reason = f"inside it, {branch.describe_operation(index)}: {refusal.reason}"
            return Refusal(reason, refusal.cause or refusal.reason, refusal.fix)
    return None


class Cache(Protocol):
    """Where a driver may keep compiled code. It never raises: a damaged entry is a miss."""

    def get(self, key: bytes) -> memoryview | None: ...

    def put(self, key: bytes, content: bytes) -> None: ...


@dataclass(frozen=True)
class Options:
    threads: int = 1
    preference: Preference = Preference.FAST_SINGLE_ANSWER
    relaxed: bool = False  # float32 may be computed as float16
    max_memory: int = limits.WORKING_MEMORY
    cache: Cache | None = None
    named: bool = False  # the user chose the devices, and so wants their own results


class Prepared(Protocol):
    def run(self, inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        """The outputs, in new arrays that the caller owns.

        Inputs are C-contiguous, aligned, of the declared type and shape, and must not be
        modified. An omitted one is None. Several threads may call this at once.
        """


class Driver(Protocol):
    """Graphs that reach a driver are valid, and have every shape that can be inferred."""

    @property
    def info(self) -> DeviceInfo: ...

    def supports(self, graph: Graph) -> list[Refusal | None]:
        """An answer for each operation. Taking an IF or WHILE means taking all that is in it."""

    def prepare(self, graph: Graph, options: Options) -> Prepared:
        """Compiles a graph, all of whose operations `supports` has accepted."""


class Capability(Flag):
    """Optional parts of the interface. A driver declares its own in a `capabilities` attribute."""

    NONE = 0
    CACHING = auto()  # the driver is a `CachingDriver`
    PROFILING = auto()  # what it prepares is a `ProfilingPrepared`
    # Its outputs have the declared types and shapes by construction, so a plain run skips that
    # check, which would take a tenth of a tiny model's time.
    WELL_FORMED_OUTPUTS = auto()
    EXTENSIONS_ONLY = auto()  # it is never offered a standard operation
    # It is faster the more extents are fixed, so the runtime prepares it for the shapes that come.
    SPECIALIZING = auto()
    RELAXING = auto()  # it is a `RelaxingDriver`
    REMOTE = auto()  # it is a `RemotelyTimed`: it computes in another process, perhaps on a phone
    # It computes operations on constants as it prepares, so each joins its first reader's step.
    FOLDING = auto()


def capabilities_of(driver: Driver) -> Capability:
    declared = getattr(driver, "capabilities", None)
    return declared if isinstance(declared, Capability) else Capability.NONE


def wrapped_capabilities(driver: Driver) -> Capability:
    """What a wrapper of this driver declares: all that shapes a plan, and needs no other method."""
    passed_on = Capability.EXTENSIONS_ONLY | Capability.FOLDING
    return Capability.RELAXING | capabilities_of(driver) & passed_on


class CachingDriver(Driver, Protocol):
    def has_compiled(self, graph: Graph, cache: Cache) -> bool:
        """Whether the graph's code is in the cache. If so, the runtime skips `supports`."""


class RelaxingDriver(Driver, Protocol):
    def supports(self, graph: Graph, relaxed: bool = False) -> list[Refusal | None]:
        """`relaxed` says that float32 may be computed as float16."""


def support_of(driver: Driver, graph: Graph, relaxed: bool) -> list[Refusal | None]:
    if relaxed and Capability.RELAXING in capabilities_of(driver):
        return cast(RelaxingDriver, driver).supports(graph, relaxed=True)
    return driver.supports(graph)


def has_float32(graph: Graph, operation: Operation) -> bool:
    operands = graph.select(operation.inputs + operation.outputs)
    return any(o.type is OperandType.TENSOR_FLOAT32 and not o.omitted for o in operands)


class ProfilingPrepared(Prepared, Protocol):
    def profile(
        self, inputs: Sequence[Array | None], clock: Clock
    ) -> list[tuple[tuple[int, ...], float]]:
        """Runs once, and gives the indexes of each group of fused operations with its seconds."""


@dataclass
class Timings:
    """The seconds that a remote driver's runs have taken, since a caller last cleared them."""

    machine: str  # where it computes, or "" for this one
    computing: float = 0.0  # by that machine's clock
    transport: float = 0.0  # the rest


class RemotelyTimed(Driver, Protocol):
    timings: Timings


def timings_of(driver: Driver) -> Timings | None:
    driver = getattr(driver, "__wrapped__", driver)
    is_remote = Capability.REMOTE in capabilities_of(driver)
    return cast(RemotelyTimed, driver).timings if is_remote else None


def broken_promise(promise: str, evidence: str) -> BrokenPromise:
    return BrokenPromise(f"it breaks the driver interface: {promise}, but {evidence}")


def raised_at(cause: BaseException, driver: Driver) -> str:
    """Names the plug-in's line at which an exception arose, for a message; otherwise ""."""
    package = type(getattr(driver, "__wrapped__", driver)).__module__.partition(".")[0]
    places = [
        f", at {Path(frame.f_code.co_filename).name}:{line} in {frame.f_code.co_name}"
        for frame, line in walk_tb(cause.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == package
    ]
    return places[-1] if places and package != "nncli" else ""
