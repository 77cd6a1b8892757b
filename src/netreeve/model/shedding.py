"""How thinly to sample what enters a queue that is filling up."""

MOST_WEIGHT = 64


def sampling_for(free: float) -> int:
    """Keep one in this many: all while half the queue is free, and half as many each time that halves."""
    rate = 1
    while free * 2 * rate < 1 and rate < MOST_WEIGHT:
        rate *= 2
    return rate
