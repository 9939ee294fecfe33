"""The native side of the thread pool: `parallel_for`, and the loop that its helpers run.

The calling thread offers a layer as a few tasks, which any thread may claim, and waits only for
tasks that were claimed. A helper that is late, asleep or without a core therefore holds nobody up.
"""

from __future__ import annotations

from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.primitives import pause
from nncli.compiler.codegen.values import Pointer, Value
from nncli.compiler.pool_words import LINE, MOST_TASKS_PER_THREAD, HelperWord, PoolWord
from nncli.compiler.targets.target import Target

TASK_BITS = 16
CYCLES_WORTH_SHARING = 4_000
CYCLES_PER_TASK = 15_000
SPINS_PER_YIELD = 512
SPINS_BEFORE_SLEEP = 16 * SPINS_PER_YIELD
CYCLES_PER_SPIN = 64


def add_thread_pool(module: Module, target: Target, exported: bool = True) -> None:
    module.add(_parallel_for(target), "parallel_for", exported)
    module.add(_serve(target), "serve", exported)
    module.add(_take_tasks(), "take_tasks")


def _helper(pool: Pointer, thread: Value) -> Pointer:
    return (pool + PoolWord.HELPERS).follow() + thread * LINE


def _parallel_for(target: Target) -> Function:
    code = Function()
    pool, kernel, addresses = (code.pointer_parameter() for _ in range(3))
    units, cycles = code.index_parameter(), code.index_parameter()
    with code.when(cycles < CYCLES_WORTH_SHARING):
        code.leave(code.call(kernel, addresses, 0, units))
    threads = (pool + PoolWord.THREADS).load()
    each = (cycles // (threads * CYCLES_PER_TASK)).clamp(1, MOST_TASKS_PER_THREAD)
    tasks = units.minimum(threads * each)
    (pool + PoolWord.KERNEL).store(kernel.address())
    (pool + PoolWord.ADDRESSES).store(addresses.address())
    (pool + PoolWord.UNITS).store(units)
    (pool + PoolWord.TASKS_DONE).store(code.index(0))
    ticket = (((pool + PoolWord.TICKET).load() >> TASK_BITS) + 1 << TASK_BITS) + tasks
    (pool + PoolWord.TICKET).update("xchg", ticket)
    for thread in code.loop(threads, start=1):
        asleep = _helper(pool, thread) + HelperWord.ASLEEP
        with code.when(asleep.load_acquire() > 0), code.when(asleep.update("xchg", 0) > 0):
            lock = (_helper(pool, thread) + HelperWord.LOCK).follow()
            code.call((pool + PoolWord.RELEASE).follow(), lock)
    code.call(code.symbol("take_tasks"), pool, ticket, 0)

    spins = code.variable(0)
    with code.forever() as finished:
        code.jump(finished, (pool + PoolWord.TASKS_DONE).load_acquire() >= tasks)
        pause(target, code)
        spins.store(spins.load() + 1)
        # The wait outlasted the whole layer: the helper may be waiting for this core.
        with code.when(spins.load() * CYCLES_PER_SPIN > cycles):
            code.call((pool + PoolWord.YIELD).follow())
    return code


def _take_tasks() -> Function:
    """Runs this thread's own share, then whatever others have not begun, from the far end.

    Each thread thus tends to get the same rows of every layer, which are in its cache. A claim
    records the ticket, so a thread that holds an old ticket can claim nothing. The job's words are
    read only after a claim, when they cannot change.
    """
    code = Function()
    pool, ticket, thread = code.pointer_parameter(), code.index_parameter(), code.index_parameter()
    tasks, threads = ticket & (1 << TASK_BITS) - 1, (pool + PoolWord.THREADS).load()
    own_first, own_stop = thread * tasks // threads, (thread + 1) * tasks // threads
    done = code.variable(0)
    for turn in code.loop(tasks):
        stolen = (own_stop + tasks - 1 - turn) % tasks
        task = (own_first + turn < own_stop).select(own_first + turn, stolen)
        claim = (pool + PoolWord.CLAIMS).follow() + task * LINE
        unclaimed = claim.load_acquire() < ticket
        with code.when(unclaimed), code.when(claim.update("max", ticket) < ticket):
            kernel, addresses = (pool + PoolWord.KERNEL).follow(), pool + PoolWord.ADDRESSES
            units = (pool + PoolWord.UNITS).load()
            code.call(
                kernel, addresses.follow(), task * units // tasks, (task + 1) * units // tasks
            )
            done.store(done.load() + 1)
    with code.when(done.load() > 0):
        (pool + PoolWord.TASKS_DONE).update("add", done.load())
    return code


def _serve(target: Target) -> Function:
    """Takes tasks until the pool closes. With none for a while, it sleeps on its lock."""
    code = Function()
    pool, thread = code.pointer_parameter(), code.index_parameter()
    seen, spins = code.variable(0), code.variable(SPINS_BEFORE_SLEEP)
    with code.forever() as closed:
        ticket = (pool + PoolWord.TICKET).load_acquire()
        with code.when(ticket > seen.load()):
            seen.store(ticket)
            code.call(code.symbol("take_tasks"), pool, ticket, thread)
            spins.store(code.index(0))
        pause(target, code)
        spins.store(spins.load() + 1)
        with code.when((spins.load() % SPINS_PER_YIELD).equals(0)):
            code.call((pool + PoolWord.YIELD).follow())
        with code.when(spins.load() > SPINS_BEFORE_SLEEP):
            helper = _helper(pool, thread)
            (helper + HelperWord.ASLEEP).update("xchg", 1)
            code.jump(closed, (pool + PoolWord.CLOSED).load_acquire() > 0)
            code.call((pool + PoolWord.ACQUIRE).follow(), (helper + HelperWord.LOCK).follow(), 1)
            spins.store(code.index(0))
    return code
