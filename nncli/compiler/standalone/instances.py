"""A library's workspace with threads of its own, for callers that cannot lend it a thread pool.

Each method takes some `words`. The first holds the address of the instance, and the others are the
arguments, which the caller has checked. An instance is one block: the workspace, the pool, a line
for each thread, and the claims.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.thread_pool import add_thread_pool
from nncli.compiler.codegen.values import INDEX, Pointer, Value
from nncli.compiler.image import WORD_BYTES
from nncli.compiler.ir.views import ceil_div
from nncli.compiler.pool_words import LINE, MOST_TASKS_PER_THREAD, POOL_WORDS, HelperWord, PoolWord
from nncli.compiler.standalone.objects import Interface
from nncli.compiler.targets.target import Target
from nncli.errors import ResultCode

PLAIN_PREFIX = "instance"
LINE_BYTES = LINE * WORD_BYTES
POOL, NUMBER, THREAD, SEMAPHORE = range(len(HelperWord), len(HelperWord) + 4)
"""More words of a helper's line. The semaphore has the rest."""
IMPORTS = (
    "i32 @posix_memalign(ptr, i64, i64)",
    "void @free(ptr)",
    "i32 @pthread_create(ptr, ptr, ptr, ptr)",
    "i32 @pthread_join(i64, ptr)",
    "i32 @sched_yield()",
    "i32 @sem_init(ptr, i32, i32)",
    "i32 @sem_destroy(ptr)",
    "i32 @sem_post(ptr)",
    "i32 @sem_wait(ptr)",
)


class Method(Function):
    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self.interface = interface
        self.pool_start = ceil_div(interface.workspace_bytes, LINE_BYTES) * LINE
        self.words = self.words_parameter()
        self.arguments = self.words + 1

    def words_parameter(self) -> Pointer:
        return self.pointer_parameter()

    @property
    def pool(self) -> Pointer:
        return self.words.follow() + self.pool_start

    def call_library(self, function: str, *arguments: Pointer | Value) -> Value:
        symbol = self.symbol(f"{self.interface.name}_{function}")
        return self.call(symbol, self.words.follow(), *arguments)


def add_methods(
    module: Module,
    interface: Interface,
    target: Target,
    prefix: str = PLAIN_PREFIX,
    new_method: Callable[[Interface], Method] = Method,
) -> list[str]:
    """Returns their symbols."""
    module.declarations.update(f"declare {each}" for each in IMPORTS)
    add_thread_pool(module, target, exported=False)
    module.add(_helper_main(), "helper_main")
    methods = {"Open": _open, "Close": _close, "Run": _run}
    if interface.has_state:
        methods["Reset"] = _reset
    if interface.program.is_open:
        methods |= {"Resize": _resize, "Shape": _shape}
    for name, write in methods.items():
        write(method := new_method(interface))
        module.add(method, prefix + name, exported=True)
    return [prefix + name for name in methods]


def _open(code: Method) -> None:
    """After a failure, the caller closes what was made."""
    threads = code.index_parameter(np.int32).astype(INDEX)
    size = (threads * (1 + MOST_TASKS_PER_THREAD) * LINE + POOL_WORDS) * WORD_BYTES
    block, whole = code.variable(0), size + code.pool_start * WORD_BYTES
    status = code.call(code.symbol("posix_memalign"), block, LINE_BYTES, whole)
    code.leave_if(~status.equals(0), ResultCode.OUT_OF_MEMORY)
    code.words.store(block.load())
    pool = code.pool
    code.fill_zeros(pool, size)
    status = code.call_library("init")
    code.leave_if(~status.equals(0), status)

    helpers = pool + POOL_WORDS
    (pool + PoolWord.THREADS).store(threads)
    for word, place in (
        (PoolWord.HELPERS, helpers),
        (PoolWord.CLAIMS, helpers + threads * LINE),
        (PoolWord.ACQUIRE, code.symbol("sem_wait")),
        (PoolWord.RELEASE, code.symbol("sem_post")),
        (PoolWord.YIELD, code.symbol("sched_yield")),
    ):
        (pool + word).store(place.address())
    for number in code.loop(threads, start=1, may_be_empty=True):
        helper = helpers + number * LINE
        (helper + HelperWord.LOCK).store((helper + SEMAPHORE).address())
        (helper + POOL).store(pool.address())
        (helper + NUMBER).store(number)
        code.write(f"call i32 @sem_init({helper + SEMAPHORE}, i32 0, i32 0)")
        start = helper + THREAD, 0, code.symbol("helper_main"), helper
        with code.when(~code.call(code.symbol("pthread_create"), *start).equals(0)):
            (pool + PoolWord.THREADS).store(number)
            code.leave(ResultCode.OUT_OF_MEMORY)


def _helper_main() -> Function:
    code = Function()
    helper = code.pointer_parameter()
    code.call(code.symbol("serve"), (helper + POOL).follow(), (helper + NUMBER).load())
    return code


def _close(code: Method) -> None:
    code.leave_if(code.words.load().equals(0), 0)
    pool = code.pool
    helpers, threads = pool + POOL_WORDS, (pool + PoolWord.THREADS).load()
    (pool + PoolWord.CLOSED).update("xchg", 1)
    for number in code.loop(threads, start=1, may_be_empty=True):
        code.call(code.symbol("sem_post"), helpers + number * LINE + SEMAPHORE)
    for number in code.loop(threads, start=1, may_be_empty=True):
        helper = helpers + number * LINE
        code.call(code.symbol("pthread_join"), (helper + THREAD).load(), 0)
        code.call(code.symbol("sem_destroy"), helper + SEMAPHORE)
    code.write(f"call void @free({code.words.follow()})")
    code.words.store(code.index(0))


def _run(code: Method) -> None:
    tensors, pool = (code.arguments, code.arguments + len(code.interface.inputs)), code.pool
    with code.when((pool + PoolWord.THREADS).load().equals(1)):
        code.leave(code.call_library("run", *tensors))
    code.leave(code.call_library("run_parallel", *tensors, code.symbol("parallel_for"), pool))


def _reset(code: Method) -> None:
    code.leave(code.call_library("reset"))


def _resize(code: Method) -> None:
    code.leave(code.call_library("resize", code.arguments))


def _shape(code: Method) -> None:
    """The outputs are numbered after the inputs."""
    number, inputs = code.index_parameter(np.int32), len(code.interface.inputs)
    with code.when(number < inputs):
        code.leave(code.call_library("input_shape", number, code.arguments))
    code.leave(code.call_library("output_shape", number - inputs, code.arguments))
