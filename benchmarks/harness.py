"""Timing and reporting, shared by every benchmark."""

import statistics
import time

# OpenBLAS and OpenMP workers spin for a while after a call, and would slow the next contender.
SETTLE_SECONDS = 0.15


def measure(call, *, budget=0.5, most=25, settle=SETTLE_SECONDS):
    """Return the median warm time of `call` in seconds, and its last result.

    One call warms up. Timed calls follow until `budget` seconds are spent: at least three, or
    one if a call takes over two seconds.
    """
    time.sleep(settle)
    result = call()
    times = []
    while len(times) < most and (sum(times) < budget or (len(times) < 3 and times[0] < 2)):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def header():
    print("| Work | divergia | Peer | Peer's time | Speed-up | Target | Met | Accuracy |")
    print("|---|---|---|---|---|---|---|---|", flush=True)


def report(work, ours, peer, theirs, *, target, accuracy=""):
    """Print one row of a Markdown table. `target` is the least speed-up wanted."""
    ratio = theirs / ours
    cells = [work, duration(ours), peer, duration(theirs), f"{ratio:.3g}x", f"{target:.3g}x"]
    print("|", " | ".join([*cells, "yes" if ratio >= target else "no", accuracy]), "|", flush=True)
