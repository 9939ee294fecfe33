"""The words that the threads of a pool share. `codegen/thread_pool.py` has their code."""

from enum import IntEnum

LINE = 16
"""Words between values that different threads write, so that they share no cache line."""
MOST_TASKS_PER_THREAD = 8
POOL_WORDS = 3 * LINE


class PoolWord(IntEnum):
    THREADS = 0
    HELPERS = 1
    CLAIMS = 2
    ACQUIRE = 3
    RELEASE = 4
    YIELD = 5
    CLOSED = 6
    TICKET = LINE  # the job's serial number, above its number of tasks
    KERNEL = LINE + 1
    ADDRESSES = LINE + 2
    UNITS = LINE + 3
    TASKS_DONE = 2 * LINE


class HelperWord(IntEnum):
    LOCK = 0
    ASLEEP = 1
