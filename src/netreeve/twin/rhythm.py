"""The long memory of a packet rate: how high it gets, by hour of the day on weekdays and at weekends."""

import numpy as np

from netreeve.model.kernel import Record, inlined, kernel

INTERVAL = 600  # seconds
DAY = 86400 // INTERVAL
BINS, BINS_PER_OCTAVE, LOWEST = 144, 4, 2.0**-8
SPREAD_FADE, SEASON_FADE, RECENT_FADE = 0.5 ** (1 / (4 * DAY)), 0.5 ** (1 / (14 * DAY)), 0.97

RHYTHM = np.dtype(
    [
        ("spread", np.float32, BINS),  # a fading histogram of the rate's logarithm
        ("season", np.float32, 48),  # fading peaks
        ("recent", np.float32),
        ("intervals", np.int32),
    ]
)


@inlined
def _season(time: int, hours_later: int) -> int:
    weekend = (time // 86400 + 3) % 7 >= 5
    return 24 * weekend + (time // 3600 + hours_later) % 24


@inlined
def _upper_quantile(rhythm: Record, share_above: float) -> float:
    wanted, above = share_above * sum(rhythm.spread), 0.0
    for index in range(BINS - 1, -1, -1):
        weight = rhythm.spread[index]
        if weight > 0 and above + weight >= wanted:
            return float(LOWEST * 2 ** ((index + 1 - (wanted - above) / weight) / BINS_PER_OCTAVE))
        above += weight
    return 0.0


@kernel
def learn(rhythm: Record, rate: float, time: int) -> None:
    """Add the mean rate of the interval that began at `time`."""
    for index in range(BINS):
        weight = rhythm.spread[index] * SPREAD_FADE
        rhythm.spread[index] = weight if weight > 1e-6 else 0
    rhythm.spread[min(int(BINS_PER_OCTAVE * np.log2(rate / LOWEST + 1)), BINS - 1)] += 1
    for index in range(48):
        rhythm.season[index] *= SEASON_FADE
    rhythm.season[_season(time, 0)] = max(rhythm.season[_season(time, 0)], rate)
    rhythm.recent = max(rhythm.recent * RECENT_FADE, rate)
    rhythm.intervals += 1


@kernel
def expect(rhythm: Record, time: int) -> tuple[float, float]:
    """The peak that is usual around this hour, and the ceiling above which volume alone is remarkable.

    Real traffic has a long tail, so the ceiling rests on upper quantiles, not on a median.
    """
    peak = max(rhythm.season[_season(time, -1)], rhythm.season[_season(time, 0)], rhythm.season[_season(time, 1)])
    ceiling = 2 * _upper_quantile(rhythm, 0.01) + 0.5 * _upper_quantile(rhythm, 0.002) + 1.5 * peak
    return float(peak), max(ceiling, 2.0 * rhythm.recent)
