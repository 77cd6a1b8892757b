"""One router's counters as rates, by interface. What a reset or a gap makes unknowable is NaN, never a spike."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from netreeve.model.kernel import Array
from netreeve.model.sensors import NEEDED, NODE, Readings, Sensors

IN_PACKETS, OUT_PACKETS, IN_OCTETS, OUT_OCTETS, OPER_STATUS, TRANSITIONS, DISCONTINUITY = range(len(NEEDED))
MOST_PLACES, GAP, FRESH = 4096, 4.5, 1.4  # the last two in intervals
# Their packets are counted on a physical port as well.
LOGICAL = re.compile(
    r"(?i)^(bundle|port-?channel|po\d|ae\d|bond|lag|vlan|irb|bvi|br\d|lo\d*$|loopback|null|tunnel)|\.\d+$"
)


class Frame(NamedTuple):
    """A router at one sample."""

    at: float
    places: list[str]
    rates: Array  # by place and sensor; gauges as they are
    ports: Array  # which places are physical interfaces


class RouterCounters:
    def __init__(self, sensors: Sensors, interval: float) -> None:
        self.interval, self._rows = interval, dict[str, int]()
        self._is_gauge = np.array([name in sensors.gauges for name in sensors.names])
        kinds = ("unicast", "multicast", "broadcast")
        self._parts = [sensors.columns(*(f"{way}-{kind}" for kind in kinds)) for way in ("in", "out")]
        self._state = np.zeros((3, 0, len(sensors.names)))  # the last values, their times, and the rates
        self._ports = np.zeros(0, bool)
        self._framed_at = -np.inf
        self.noted: Counter[str] = Counter()  # wraps, resets, gaps, and readings that were left out

    def _add_places(self, readings: Readings) -> None:
        for place in dict.fromkeys(place for place, _ in readings):
            if place not in self._rows and len(self._rows) < MOST_PLACES:
                self._rows[place] = len(self._rows)
        if added := len(self._rows) - self._state.shape[1]:
            self._state = np.pad(self._state, ((0, 0), (0, added), (0, 0)), constant_values=np.nan)
            interfaces = np.array([not place.startswith(NODE) for place in self._rows])
            physical = interfaces & [not LOGICAL.search(place) for place in self._rows]
            self._ports = physical if physical.any() else interfaces

    def update(self, readings: Readings) -> Frame | None:
        """Take in one burst of readings. Returns a frame if they begin a new sample of the packet counters."""
        if not readings:
            return None
        self._add_places(readings)
        rows = np.array([self._rows.get(place, -1) for place, _ in readings])
        columns = np.array([column for _, column in readings])
        values, times = np.array(list(readings.values()), np.float64).T
        last_times, kept = self._state[1], (rows >= 0) & np.isfinite(values)
        kept[kept] = times[kept] != last_times[rows[kept], columns[kept]]
        self.noted["left_out"] += int((~kept).sum())
        rows, columns, values, times = rows[kept], columns[kept], values[kept], times[kept]
        self._state[:, rows, columns] = values, times, self._rates(rows, columns, values, times)
        packet_times = times[np.isin(columns, [IN_PACKETS, *self._parts[0][:1]])]
        if not len(packet_times) or abs((at := float(packet_times.max())) - self._framed_at) < self.interval / 2:
            return None
        self._framed_at = at
        rates = np.where(np.abs(at - last_times) <= FRESH * self.interval, self._state[2], np.nan)
        for total, parts in enumerate(self._parts):
            if parts:
                summed = rates[:, parts[0]] + np.nansum(rates[:, parts[1:]], axis=1)
                rates[:, total] = np.where(np.isnan(rates[:, total]), summed, rates[:, total])
        known = np.isfinite(rates[self._ports, IN_PACKETS]).any()
        return Frame(at, list(self._rows), rates, self._ports) if known else None

    def _rates(self, rows: Array, columns: Array, values: Array, times: Array) -> Array:
        before, then, usual = self._state[:, rows, columns]
        gauge, elapsed, gained = self._is_gauge[columns], times - then, values - before
        # A fall is a wrap only if going round the top explains it at about the last rate.
        fell, around = (gained < 0) & ~gauge, gained + np.where(before < 2.0**32, 2.0**32, 2.0**64)
        wrapped = fell & (around <= 4 * np.nan_to_num(usual) * elapsed + 65536)
        cleared = (columns == DISCONTINUITY) & (np.abs(gained) > 0)
        reset = np.unique(rows[(fell & ~wrapped & (columns <= OUT_OCTETS)) | cleared])
        gap = ~gauge & ((elapsed > GAP * self.interval) | (elapsed < 0))
        self.noted.update(wraps=int(wrapped.sum()), resets=len(reset), gaps=int(gap.any()))
        unknown = gap | (fell & ~wrapped) | np.isin(rows, reset)
        return np.where(gauge, values, np.where(unknown, np.nan, np.where(wrapped, around, gained) / elapsed))
