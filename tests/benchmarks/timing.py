"""Timing things side by side."""

import statistics
from time import perf_counter, sleep

BURST_SECONDS = 0.04


def seconds(function):
    start = perf_counter()
    function()
    return perf_counter() - start


def alternating_medians(*functions, rounds=9):
    """Takes turns, so that a busy spell slows all of them alike. The first round only warms up."""
    times = [[seconds(function) for function in functions] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def burst_medians(calls, duration, settle=0):
    """The median time of each call. They take turns in short bursts, so each finds warm caches."""
    times = [[] for _ in calls]
    end = perf_counter() + duration
    while perf_counter() < end or len(times[0]) < 5:
        for call, own in zip(calls, times, strict=True):
            sleep(settle)
            if (first := seconds(call)) > BURST_SECONDS:  # too long to gain from warm caches
                own.append(first)
                continue
            stop = perf_counter() + BURST_SECONDS
            while (start := perf_counter()) < stop:
                call()
                own.append(perf_counter() - start)
    return [statistics.median(own) for own in times]


def cpu_name():
    from llvmlite import binding

    return binding.get_host_cpu_name()
