"""Detection for one partition: it reports what it finds, and answers the controller. All of it runs on one thread."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from netreeve.app.detection import Detection
from netreeve.app.sensing import sight
from netreeve.app.sensing.health import WatchStatus
from netreeve.app.sensing.taps import Tap
from netreeve.decide.ddos.casebook import Casebook, frozen_copy
from netreeve.decide.ddos.escalation import Remedy
from netreeve.decide.ddos.fronts import Front, front_of
from netreeve.model.flows import SECOND, Flows
from netreeve.model.incident import Expected, Incident, Surge
from netreeve.model.kernel import Array
from netreeve.model.protection import Protected
from netreeve.supervise.effects import Sight
from netreeve.twin.classes import INBOUND, OUTBOUND
from netreeve.twin.ingest import UNMETERED
from netreeve.twin.meters import TICKS
from netreeve.twin.samples import Samples
from netreeve.twin.traffic import OVERVIEW_CAPACITY, Traffic

SEND_HISTORY = 20 * TICKS


class Update(Struct):
    """What has changed, and all that is open. Another watch can go on from it."""

    at: float
    changed: list[Incident] = []
    surges: list[Surge] = []
    open: list[Incident] = []
    fronts: list[Front] = []
    inbound_bps: float = 0.0
    holder: str = ""  # the detector, in a cluster


def joined(updates: Sequence[Update]) -> Update:
    """The last, with the latest version of everything that any of them found."""
    changed = {incident.id: incident for update in updates for incident in update.changed}
    surges = {(s.target, s.direction, s.detected_at): s for update in updates for s in update.surges}
    return replace(updates[-1], changed=list(changed.values()), surges=list(surges.values()))


class Watch:
    def __init__(
        self, protected: Sequence[Protected], book: Casebook, on_update: Callable[[Update], None],
        on_samples: Callable[[Samples], None], taps: Sequence[Tap] = (),
    ) -> None:  # fmt: skip
        """The callbacks must not wait."""
        self._detection = Detection(protected, book=book)
        self._engine, self._on_update, self._on_samples, self._taps = (
            self._detection.engine,
            on_update,
            on_samples,
            taps,
        )
        self._sent_tick = self._sent_rows = self._updated_tick = 0

    def step(self, flows: Flows, count: int) -> None:
        self._detection.step(flows, count)
        for tap in self._taps:
            tap(flows, count)

    def advance(self, now: int) -> None:
        engine = self._engine
        engine.advance(now)
        tick, findings = engine.traffic.tick, engine.take()
        if findings or (engine.cases and tick - self._updated_tick >= TICKS // 2):
            self._updated_tick = tick
            changed, surges = ([f for f in findings if isinstance(f, kind)] for kind in (Incident, Surge))
            self._on_update(
                Update(
                    engine.now, changed, surges, [frozen_copy(i) for i in engine.open_incidents()],  # type: ignore[arg-type]
                    [front_of(case) for case in engine.cases.values()], engine.traffic.rates()[1],
                )
            )  # fmt: skip
        if tick - self._sent_tick >= SEND_HISTORY or self._rows() - self._sent_rows > OVERVIEW_CAPACITY // 2:
            self.send_history()

    def _rows(self) -> int:
        return sum(int(shard.overview.written[0]) for shard in self._engine.traffic.shards)

    def begin(self, baselines: Mapping[str, Array] | None) -> None:
        if baselines:
            self._engine.traffic.restore(baselines)
        if self._engine.traffic.coverage.entries:
            self._engine.traffic.claim_memory()
            self._detection.duplicates.claim_memory()

    def resume(self, update: Update, replay_from: int, replayed_until: int) -> None:
        """Go on with another watch's cases. The flows between the two times come again, but are in the history."""
        self._engine.advance(replay_from)
        self._engine.resume(update.open, update.fronts)
        self._sent_tick = replayed_until * TICKS // SECOND

    def protect(self, protected: Sequence[Protected]) -> None:
        before = self._engine.traffic
        if list(protected) != before.coverage.entries:
            self.send_history()
            traffic = Traffic(protected)
            traffic.continue_from(before)
            self._engine.protect(traffic)
            self._sent_rows = 0

    def baselines(self) -> dict[str, Array]:
        return self._engine.traffic.snapshot()

    # What a controller may ask, also from another machine: see QUESTIONS.

    def status(self) -> WatchStatus:
        traffic = self._engine.traffic
        overflow = {
            "too_many_meters": sum(int(shard.totals[UNMETERED]) for shard in traffic.shards),
            "too_many_incidents": self._engine.turned_away,
        }
        return WatchStatus(
            traffic.flows_seen, self._detection.duplicates.marked, *traffic.rates(INBOUND), *traffic.rates(OUTBOUND),
            {reason: count for reason, count in overflow.items() if count},
        )  # fmt: skip

    def rehearse(self, proposal: Remedy) -> Expected | str:
        return sight.rehearse(self._engine, proposal)

    def sights(self, proposals: list[Remedy]) -> list[Sight]:
        return sight.sights(self._engine, proposals)

    def busiest(self, most: int) -> list[tuple[str, float, float]]:
        return [(str(host.network_address), pps, bps) for host, pps, bps in self._engine.traffic.busiest(most)]

    def dismiss(self, incident: str) -> None:
        self._engine.dismiss(incident)

    def add_evidence(self, lines: dict[str, list[str]]) -> None:
        for incident in self._engine.open_incidents():
            if incident.id in lines:
                incident.evidence = [*incident.evidence, *lines[incident.id]]
                self._engine.book.announce(incident)

    def send_history(self) -> None:
        traffic = self._engine.traffic
        if self._rows() > self._sent_rows and traffic.tick > self._sent_tick:
            self._on_samples(traffic.overview(self._sent_tick, traffic.tick - 1))
        self._sent_tick, self._sent_rows = max(traffic.tick, self._sent_tick), self._rows()


QUESTIONS = (
    Watch.status,
    Watch.rehearse,
    Watch.sights,
    Watch.busiest,
    Watch.dismiss,
    Watch.add_evidence,
    Watch.send_history,
)
