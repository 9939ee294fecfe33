from functools import partial

import pytest

import nncli
from nncli.checking.contract import CheckedDriver
from nncli.devices import Capability, Cost, DeviceInfo, DeviceType, Performance
from nncli.errors import BadData, NnapiWarning, OpFailed
from nncli.graph import Builder
from nncli.model import tensor
from nncli.ops.arguments import F32, I32
from nncli.runtime import Planner
from nncli.runtime.workers.isolation import IsolatedDriver
from tests.drivers import FakeDriver
from tests.graphs import branch, chain, fibonacci_loop, loop

CPU = "nnapi-reference"


def steps(compiled):
    return [(step.device, step.operations) for step in compiled.plan.steps]


def test_values_cross_between_devices():
    compiled = nncli.compile(chain("ADD", "MUL", "MUL", "SUB"), [FakeDriver("npu", "MUL"), CPU])
    assert steps(compiled) == [(CPU, (0,)), ("npu", (1, 2)), (CPU, (3,))]
    assert compiled.run([[1, 2]])["y"].tolist() == [10, 14]


def test_independent_operations_share_a_step():
    b = Builder()
    x = b.input("x", F32, [2])
    results = [b.add(type, x, x) for type in ("MUL", "ADD", "MUL", "ADD")]
    compiled = nncli.compile(b.model(*results), [FakeDriver("npu", "MUL"), CPU])
    assert steps(compiled) == [(CPU, (1, 3)), ("npu", (0, 2))]


@pytest.mark.parametrize(
    ("preference", "winner"),
    [("fast-single-answer", "fast"), ("sustained-speed", "fast"), ("low-power", "frugal")],
)
def test_the_cheapest_device_wins(preference, winner):
    devices = [FakeDriver("fast", "ADD", cost=(0.1, 2)), FakeDriver("frugal", "ADD", cost=(2, 0.1))]
    compiled = nncli.compile(chain("ADD"), [*devices, CPU], preference=preference)
    assert compiled.plan.chosen == (winner,)


def test_ties_favour_the_reference_and_then_the_earliest():
    first, second = (FakeDriver(name, "ADD", cost=(1, 1)) for name in "ab")
    assert Planner(chain("ADD"), [first, CPU, second]).plan().chosen == (CPU,)
    assert Planner(chain("ADD"), [first, second]).plan().chosen == ("a",)


def test_costs_follow_the_first_input_and_the_relaxed_flag():
    performance = Performance(Cost(0.1), {F32: Cost(3)}, relaxed=Cost(0.2))
    devices = [FakeDriver("npu", "ADD", performance=performance), CPU]
    assert Planner(chain("ADD"), devices).plan().chosen == (CPU,)
    assert Planner(nncli.Model(chain("ADD").main, relaxed=True), devices).plan().chosen == ("npu",)


def test_a_driver_sees_only_operations_of_its_feature_level():
    old = FakeDriver("old", "ADD", "DIV", feature_level=1)
    plan = Planner(chain("ADD", "DIV", "ADD"), [old, CPU]).plan()
    assert old.asked == ["ADD", "ADD"]
    assert plan.answers["old"][1].reason.endswith(
        "needs feature level 2 (Android 9), but the device has feature level 1 (Android 8.1)"
    )


def test_named_devices_get_no_fallback():
    with pytest.raises(BadData, match='operation 1 MUL "y": npu: no MUL here') as caught:
        nncli.compile(chain("ADD", "MUL"), [FakeDriver("npu", "ADD")])
    assert "also give --device nnapi-reference" in caught.value.fix


@pytest.mark.parametrize(
    ("devices", "message"),
    [([], "empty"), ([CPU, CPU], "named 2 times"), (["cpu-jt"], 'no device "cpu-jt"')],
)
def test_bad_device_lists(devices, message):
    with pytest.raises(BadData, match=message):
        nncli.compile(chain("ADD"), devices)


@pytest.mark.parametrize("answer", [lambda _: 1 / 0, lambda _: [], lambda _: [True], lambda _: 7])
def test_a_driver_that_fails_when_asked_supports_nothing(answer):
    npu = FakeDriver("npu")
    npu.supports = answer
    with pytest.warns(NnapiWarning, match="npu failed when asked"):
        assert nncli.compile(chain("ADD"), [npu, CPU]).plan.chosen == (CPU,)


def test_a_loop_body_is_partitioned_when_no_driver_takes_the_loop():
    npu = FakeDriver("npu", "FULLY_CONNECTED")
    compiled = nncli.compile(fibonacci_loop(), [npu, CPU])
    assert compiled.run([[9]])["y"].tolist() == [[55, 89]]
    assert npu.prepared == [["FULLY_CONNECTED"]]


def test_each_branch_is_partitioned():
    npu = FakeDriver("npu", "MUL")
    compiled = nncli.compile(branch(chain("ADD", "MUL").main, chain("SUB").main), [npu, CPU])
    assert compiled.run([[True], [1, 2]])["y"].tolist() == [6, 8]
    assert compiled.run([[False], [1, 2]])["y"].tolist() == [-1, 0]
    assert npu.prepared == [["MUL"]]


def test_a_winning_driver_takes_the_whole_loop():
    npu = FakeDriver("npu", "WHILE")
    assert nncli.compile(fibonacci_loop(), [npu, CPU]).run([[3]])["y"].tolist() == [[3, 5]]
    assert npu.prepared == [["WHILE"]]


def test_no_driver_takes_a_loop_with_unknown_shapes():
    growing = loop(lambda b, x: b.add("CONCATENATION", x, x, axis=0), [1], [None])
    plan = Planner(growing, [FakeDriver("npu", "WHILE", "LESS", "ADD"), CPU]).plan()
    assert plan.devices == {CPU}  # nor anything inside it
    assert "unknown shapes" in plan.answers["npu"][0].reason


def test_no_driver_takes_a_branch_that_holds_unknown_shapes():
    b, dynamic = Builder(), chain("ADD", shape=[None]).main
    x = b.input("x", F32, [2])
    inner = b.graph(b.add("IF", [True], dynamic, dynamic, x, output=tensor(F32, [2])))
    npu = FakeDriver("npu", "IF")
    assert Planner(branch(inner, inner), [npu, CPU]).plan().devices == {CPU}
    assert npu.asked == []


def test_shapes_found_at_run_time_cross_between_devices():
    compiled = nncli.compile(chain("MUL", "ADD", shape=[None]), [FakeDriver("npu", "MUL"), CPU])
    for size in (1, 5, 1):
        assert compiled.run([[1] * size])["y"].tolist() == [4] * size


def test_handing_on_an_unknown_shape_needs_feature_level_3():
    b = Builder()
    first = b.add("RELU", b.input("x", F32, [None]), name="first")
    model = b.model(b.add("RELU1", first, name="y"))
    with pytest.raises(OpFailed, match=r'old would pass on "first", .* needs feature level 3'):
        nncli.compile(model, [FakeDriver("old", "RELU", feature_level=2), CPU])
    receiving = nncli.compile(model, [FakeDriver("old", "RELU1", feature_level=2), CPU])
    assert receiving.run([[-1, 3]])["y"].tolist() == [0, 1]


@pytest.mark.parametrize(("type", "way"), [("RELU", "to"), ("SLICE", "from")])
def test_an_empty_tensor_cannot_cross_between_devices(type, way):
    b = Builder()
    x, size = b.input("x", F32, [2]), b.input("size", I32, [1])
    model = b.model(b.add("RELU", b.add("SLICE", x, begin=[0], size=size, name="part"), name="y"))
    compiled = nncli.compile(model, [FakeDriver("npu", type), CPU])
    assert compiled.run([[1, 2], [1]])["y"].tolist() == [1]
    with pytest.raises(OpFailed, match=rf'"part" is \[0\], but an empty tensor cannot pass {way}'):
        compiled.run([[1, 2], [0]])
    whole = nncli.compile(model, [FakeDriver("npu", "SLICE", "RELU"), CPU])
    assert whole.run([[1, 2], [0]])["y"].shape == (0,)


def test_a_device_that_states_no_costs_wins_a_tie_if_it_is_named_first():
    plain = FakeDriver("plain", "ADD")
    plain.info = DeviceInfo("plain")
    assert Planner(chain("ADD"), [plain, CPU]).plan().chosen == ("plain",)
    assert Planner(chain("ADD"), [CPU, plain]).plan().chosen == (CPU,)


def test_in_a_check_the_target_takes_what_it_supports_whatever_it_costs():
    slow = FakeDriver("slow", "ADD", cost=(9, 9))
    host = FakeDriver("host", "ADD", "MUL", cost=(2, 2), type=DeviceType.CPU)
    planner = Planner(chain("ADD", "MUL", "SUB"), [CPU, host, slow], targets_first=True)
    assert planner.selection.targets == ["slow"]
    assert planner.plan().chosen == ("slow", "host", CPU)


def npu_with(capabilities):
    driver = FakeDriver("npu", "ADD", "NEG")
    driver.capabilities = capabilities
    return driver


WRAPPERS = {
    "plain": lambda open_driver: open_driver(),
    "checked": lambda open_driver: CheckedDriver(open_driver()),
    "isolated": lambda open_driver: IsolatedDriver(open_driver, None),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("capabilities", "planned"),
    [
        (Capability.NONE, [("npu", (0, 2)), (CPU, (1,)), ("npu", (3,))]),
        (Capability.FOLDING, [("npu", (0,)), (CPU, (1,)), ("npu", (2, 3))]),
        (Capability.EXTENSIONS_ONLY, [(CPU, (0, 1, 2, 3))]),
    ],
)
def test_capabilities_shape_the_plan_through_any_wrapper(wrapper, capabilities, planned):
    b = Builder()
    x = b.input("x", F32, [2])
    doubled = b.add("ADD", x, x)
    squared = b.add("MUL", doubled, doubled)
    model = b.model(b.add("ADD", squared, b.add("NEG", b.constant([1.0, 2.0], F32))))
    driver = WRAPPERS[wrapper](partial(npu_with, capabilities))
    assert steps(nncli.compile(model, [driver, CPU])) == planned
