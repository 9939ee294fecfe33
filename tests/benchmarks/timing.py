"""Timing things side by side."""

import statistics
from time import perf_counter


def seconds(function):
    start = perf_counter()
    function()
    return perf_counter() - start


def alternating_medians(*functions, rounds=9):
    """Takes turns, so that a busy spell slows all of them alike. The first round only warms up."""
    times = [[seconds(function) for function in functions] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def cpu_name():
    from llvmlite import binding

    return binding.get_host_cpu_name()
