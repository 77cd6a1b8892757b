"""What is wrong with a router that is no attack: interfaces down or flapping, errors, black holes and imbalance."""

from collections import deque
from typing import Literal, NamedTuple

import numpy as np

from netreeve.decide.learner.counter_features import Usual
from netreeve.model.kernel import Array
from netreeve.model.sensors import Sensors
from netreeve.model.units import packets
from netreeve.twin.counters import IN_PACKETS, OPER_STATUS, OUT_PACKETS, TRANSITIONS, Frame

Kind = Literal["flood", "down", "flapping", "errors", "black-hole", "traffic-loss", "imbalance"]
BUSY, FLAPS, FLAP_WINDOW, DOWN_FOR = 100.0, 4, 600.0, 86400.0
ERROR_SHARE, SWALLOWED_SHARE, MOVED_SHARE = 1e-4, 0.05, 0.08
PERSISTENCE: dict[Kind, int] = {"down": 2, "flapping": 1, "errors": 2, "black-hole": 3, "imbalance": 3}  # in samples


class Condition(NamedTuple):
    kind: Kind
    interface: str  # empty for the whole router


def widened(values: Array, width: int) -> Array:
    """With zeros for places that have appeared since."""
    lacking = width - values.shape[-1]
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, lacking)]) if lacking else values


class Health:
    def __init__(self, sensors: Sensors, interval: float) -> None:
        self._interval, self._errors = interval, sensors.columns("in-errors", "out-errors", "in-crc-errors")
        self._lost = sensors.columns("drop-no-route", "drop-unresolved-prefix", "drop-incomplete-adjacency")
        self._ports = np.zeros((4, 0))  # by place: its usual packets in all and out, its last status, and when last up
        self._flaps: deque[tuple[float, str]] = deque(maxlen=4096)
        self._streaks: dict[Condition, int] = {}
        self._last_at = -np.inf

    def step(self, frame: Frame, usual: Usual | None, flooded: bool) -> dict[Condition, str]:
        self._ports = widened(self._ports, len(frame.places))
        rates = np.nan_to_num(frame.rates)
        found = self._links(frame, rates)
        if usual and not flooded:
            found |= self._forwarding(frame, rates, usual)
        self._streaks = {condition: self._streaks.get(condition, 0) + 1 for condition in found}
        return {c: text for c, text in found.items() if self._streaks[c] >= PERSISTENCE[c.kind]}

    def _links(self, frame: Frame, rates: Array) -> dict[Condition, str]:
        carried, _, last_status, last_up = self._ports
        now, status = rates[:, IN_PACKETS] + rates[:, OUT_PACKETS], frame.rates[:, OPER_STATUS]
        has_status = ~np.isnan(status)
        transitions = (rates[:, TRANSITIONS] * self._interval).round()
        # IOS XR's counters have no status, and a port that is shut leaves its reports. But if it was up, an odd
        # number of carrier changes says at once that it is not.
        lost_carrier = ~has_status & (carried > BUSY) & (last_up == self._last_at) & (transitions % 2 == 1)
        down = np.where(has_status, status == 0, (carried > BUSY) & (now < carried / 1000)) | lost_carrier
        self._last_at = frame.at
        for row in np.flatnonzero(lost_carrier):
            self._streaks[Condition("down", frame.places[row])] = PERSISTENCE["down"]
        changed = has_status & (last_up > 0) & (status != last_status)
        carried[:] = np.where(down, carried, np.where(carried > 0, carried + (now - carried) / 30, now))
        last_status[has_status] = status[has_status]
        last_up[~down] = frame.at
        found = {
            Condition("down", frame.places[row]): f"it is down or silent; it carried {packets(carried[row])}"
            for row in np.flatnonzero(down & (frame.at - last_up < DOWN_FOR))
        }
        changes = np.maximum(transitions, changed)
        for row in np.flatnonzero(changes):
            self._flaps += [(frame.at, frame.places[row])] * int(min(changes[row], FLAPS))
        while self._flaps and frame.at - self._flaps[0][0] > FLAP_WINDOW:
            self._flaps.popleft()
        places = [place for _, place in self._flaps]
        for place in (place for place in set(places) if places.count(place) >= FLAPS):
            found[Condition("flapping", place)] = f"it went up or down at least {FLAPS} times in 10 minutes"
        errors = rates[:, self._errors].max(axis=1, initial=0)
        for row in np.flatnonzero((errors >= 0.5) & (errors > ERROR_SHARE * now)):
            found[Condition("errors", frame.places[row])] = f"{errors[row]:,.0f} errors a second"
        return found

    def _forwarding(self, frame: Frame, rates: Array, usual: Usual) -> dict[Condition, str]:
        found, sent = {}, rates[:, OUT_PACKETS] * frame.ports
        received, total = rates[frame.ports, IN_PACKETS].sum(), sent.sum()
        expected = min(received, usual.packets) * usual.totals[OUT_PACKETS] / usual.packets
        swallowed = max(expected - total, rates[:, self._lost].sum() - usual.totals[self._lost].sum())
        if swallowed > max(SWALLOWED_SHARE * usual.packets, BUSY, 4 * usual.spreads[OUT_PACKETS]):
            found[Condition("black-hole", "")] = f"{packets(swallowed)} come in and do not go out"
        shares = self._ports[1]
        if total > 10 * BUSY:
            moved = sent / total - shares if shares.any() else 0 * shares
            shares[:] = shares + moved / 60 if shares.any() else sent / total
            if moved.clip(min=0).sum() > MOVED_SHARE + 2 * usual.spreads[OUT_PACKETS] / total:
                text = f"{moved.clip(min=0).sum():.0%} of outgoing packets changed port, most from "
                found[Condition("imbalance", "")] = (
                    text + f"{frame.places[moved.argmin()]} and to {frame.places[moved.argmax()]}"
                )
        return found
