"""Time and memory."""

import math
import time
from pathlib import Path

MAX_REPEATS = 20


def timed(function):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def best_time(function, budget=1.0):
    """The shortest time of as many calls as it takes to spend `budget` seconds."""
    times = []
    while sum(times) < budget and len(times) < MAX_REPEATS:
        times.append(timed(function)[1])
    return min(times)


def _status_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(field)), math.nan)


def watch_memory():
    """A function that gives the peak resident bytes added since now: NaN, except on Linux."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    except OSError:
        return lambda: math.nan
    before = _status_bytes("VmRSS")
    return lambda: _status_bytes("VmHWM") - before
