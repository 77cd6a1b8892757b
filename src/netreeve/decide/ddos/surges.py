"""Volume far above the baseline with nothing wrong in its shape: recorded, and no more."""

from netreeve.decide.ddos.casebook import Casebook
from netreeve.decide.ddos.shape import Assessment
from netreeve.model.incident import Direction, Surge
from netreeve.model.prefixes import Prefix, overlap
from netreeve.model.protection import Protected
from netreeve.twin.traffic import Alarm

MOST_SURGES, OVER_AFTER, FLOORS, WITHOUT_RHYTHM = 256, 120.0, 10, 4.0


class Surges:
    def __init__(self, book: Casebook) -> None:
        self._book = book
        self.open: dict[tuple[Prefix, Direction], Surge] = {}

    def consider(self, alarm: Alarm, found: Assessment, policy: Protected, now: float) -> None:
        cell, scope = alarm.cell, alarm.scope
        direction: Direction = "outbound" if cell["kind"] >> 4 else "inbound"
        ceiling = max(cell["ceiling"], WITHOUT_RHYTHM * cell["usual"][0] * (cell["ceiling"] == 0))
        if scope is None or found.vectors or found.unsure_pps > 0.5 * found.total_pps:
            return
        if scope.num_addresses > 1 and found.busiest_host_pps > 0.5 * (found.total_pps - found.usual_pps):
            return  # it is one host's
        self.expire(now)
        if surge := self.open.get((scope, direction)):
            surge.last_seen, surge.peak_pps = now, max(surge.peak_pps, round(found.total_pps))
        elif (
            min(cell["rate"][0], found.total_pps) > ceiling + FLOORS * policy.floor_pps and len(self.open) < MOST_SURGES
        ):
            if not any(way == direction and overlap(scope, other) for other, way in self.open):
                surge = self.open[scope, direction] = Surge(
                    target=str(scope), direction=direction, detected_at=now, last_seen=now,
                    peak_pps=round(found.total_pps), usual_pps=round(found.usual_pps),
                )  # fmt: skip
                self._book.announce(surge)

    def expire(self, now: float) -> None:
        for key in [key for key, surge in self.open.items() if now - surge.last_seen > OVER_AFTER]:
            self._book.announce(self.open.pop(key))
