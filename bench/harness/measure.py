"""Clocks, and the check that makes a figure count."""

import time

import numpy as np


def timed(work, *arguments, clock=time.perf_counter):
    """The result and the seconds."""
    start = clock()
    return work(*arguments), clock() - start


def best_of(work, runs, seconds=np.inf):
    """The result, and the least wall and processor seconds of the runs that fit into `seconds`."""
    times = []
    while not times or (len(times) < runs and np.sum(times, 0)[0] < seconds):
        (result, wall), processor = timed(timed, work, clock=time.process_time)
        times.append((wall, processor))
    return result, np.min(times, 0)


def alternate(repeats, *sides):
    """Runs the sides in turn, the order reversed every other time. Gives each side's figures."""
    figures = [[] for _ in sides]
    for repeat in range(repeats):
        for side, own in list(zip(sides, figures, strict=True))[:: -1 if repeat % 2 else 1]:
            own.append(side())
    return figures


def require(condition, fault):
    if not condition:
        raise SystemExit(f"The benchmark failed: {fault}.")
