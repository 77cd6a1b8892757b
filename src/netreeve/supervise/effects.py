"""Did a filter, diversion or blackhole work? The exporter may sit before it or behind it, so flows alone cannot say."""

from dataclasses import dataclass, field
from typing import NamedTuple

from netreeve.model.changes import Change
from netreeve.model.changes.mitigation import Filter
from netreeve.model.proposal import Measurement
from netreeve.model.units import packets
from netreeve.twin.replies import Replies, ServiceKey

SETTLE, CALM_WITHIN, PATIENCE, HARM_FOR = 3.0, 10.0, 20.0, 5.0  # seconds
STILL_DROPPING, LEAST_PPS, COLLAPSE, FEWEST_REPLIES = 0.05, 50.0, 0.25, 30


class Sight(NamedTuple):
    """What the flows and the actuators show at one moment."""

    silent: bool
    flood_pps: float  # of the flood that the change is aimed at
    reported_dropped: float  # the share of it that exporters mark as not forwarded
    replies: dict[ServiceKey, Replies]
    usual_replies: dict[ServiceKey, Replies]
    lag: float  # the exporters' active timeout
    dropped: int | None = None  # packets so far, by the actuators that count
    all_count: bool = False  # every actuator that has it in force counts


@dataclass
class Effect:
    """Follows one change from the moment that it came into force."""

    change: Change
    began: float
    before: dict[ServiceKey, Replies]
    aimed: bool = True  # at a flood that has been seen
    _counts: list[tuple[float, int]] = field(default_factory=list)
    _peak_dropping: float = 0.0
    _calm_at: float | None = None
    _harmed_since: float | None = None

    def measure(self, sight: Sight, now: float) -> Measurement:
        age, dropping = now - self.began, self._dropping(sight.dropped, now)
        self._calm_at = None if sight.flood_pps else self._calm_at if sight.silent else self._calm_at or now
        self.aimed |= bool(sight.flood_pps)
        if harmed := self._harmed_service(sight, now):
            return Measurement("harmed", "present", f"replies to {harmed} collapsed once it was in force")
        if dropping >= max(LEAST_PPS, STILL_DROPPING * self._peak_dropping):
            return Measurement("helped", "present", f"its counter shows {packets(dropping)} dropped")
        if sight.all_count and self._peak_dropping >= LEAST_PPS:
            return Measurement("helped", "gone", "its counter has stopped")
        if sight.silent:
            return Measurement("unknown", "unknown", "the input is silent")
        if sight.flood_pps:
            if sight.reported_dropped >= 0.5:
                return Measurement("helped", "present", "the exporter marks the flood as dropped")
            if sight.all_count and sight.dropped == 0 and age > PATIENCE + sight.lag:
                return Measurement("no-effect", "present", "the flood goes on, and its counter has matched nothing")
            return Measurement(
                "unknown", "present", "the flood still shows, but the exporter may sit before the filter"
            )
        if not self.aimed:
            return Measurement("unknown", "gone", "no flood that it matches has shown")
        if not sight.all_count and self._calm_at and self._calm_at - self.began <= CALM_WITHIN + 2 * sight.lag:
            return Measurement("helped", "hidden", "the flood stopped showing as soon as it was in force")
        return Measurement("unknown", "gone", "the flood is over")

    def _dropping(self, dropped: int | None, now: float) -> float:
        if dropped is None:
            return 0.0
        self._counts = [*(count for count in self._counts if now - count[0] <= 2 * SETTLE), (now, dropped)]
        since, earlier = self._counts[0]
        rate = (dropped - earlier) / (now - since) if now > since else 0.0
        self._peak_dropping = max(self._peak_dropping, rate)
        return rate

    def _harmed_service(self, sight: Sight, now: float) -> ServiceKey | None:
        """A service that the filter can touch fell quiet, while the others did not."""
        if not isinstance(self.change, Filter) or self.change.action != "discard" or sight.silent:
            return None
        collapsed: dict[bool, list[tuple[ServiceKey, bool]]] = {True: [], False: []}
        for service, before in self.before.items():
            usual = sight.usual_replies.get(service, Replies(0, 0)).pps
            if before.samples * min(usual / before.pps, 1) >= FEWEST_REPLIES:
                fell = sight.replies.get(service, Replies(0, 0)).pps < COLLAPSE * min(before.pps, usual)
                collapsed[service.exposed_to(self.change.match)].append((service, fell))
        victim = next((service for service, fell in collapsed[True] if fell), None)
        if victim is None or (collapsed[False] and all(fell for _, fell in collapsed[False])):
            self._harmed_since = None
            return None
        self._harmed_since = self._harmed_since or now
        return victim if now - self._harmed_since >= HARM_FOR + sight.lag / 2 else None
