"""Runs each service's recommender beside the gateway, and turns what it says into proposals."""

import asyncio
import time
from array import array
from collections.abc import Mapping, Sequence

from netreeve.app.iot.gateway import Gateway
from netreeve.app.iot.settings import Settings
from netreeve.app.iot.views import Advice
from netreeve.app.part import Host, InForce
from netreeve.decide.services.recommender import Recommender, judge
from netreeve.model.changes.tuning import Tune
from netreeve.model.devices import Setting
from netreeve.model.incident import Expected
from netreeve.model.proposal import Measurement, Proposal
from netreeve.twin.radio import Fleet, settings_within, years

ENGINE, ASK_AGAIN_AFTER, SAVE_EVERY = "services", 1800.0, 10


class Advisor:
    def __init__(self, settings: Settings, host: Host, gateway: Gateway) -> None:
        self._settings, self._host, self._gateway = settings, host, gateway
        self._agents: dict[str, Recommender] = {}
        self._wanted: dict[str, tuple[Proposal, float]] = {}  # and when it was last open
        self._tuned_at: dict[str, float] = {}  # by entry

    async def run(self) -> None:
        meters, pool, settings = self._gateway.meters, self._gateway.pool, self._settings
        for name, meter in meters.items():
            history = array("d", await pool.note(f"load:{name}") or b"")
            self._agents[name] = Recommender(meter.service, settings.least_history, history)
        totals, periods = dict.fromkeys(meters, 0), 0
        began = dict.fromkeys(meters, time.monotonic())
        while True:
            await asyncio.sleep(settings.period)
            periods += 1
            for name, meter in meters.items():
                if meter.ticked_at > began[name]:
                    rate = (meter.total - totals[name]) / (meter.ticked_at - began[name])
                    totals[name], began[name] = meter.total, meter.ticked_at
                    await self._step(name, rate)
                if periods % SAVE_EVERY == 0:
                    await pool.keep_note(f"load:{name}", array("d", self._agents[name].history).tobytes())
            self._host.propose(ENGINE, [proposal for proposal, _ in self._wanted.values()])

    async def _step(self, name: str, rate: float) -> None:
        agent, now = self._agents[name], time.monotonic()
        devices = self._gateway.register.by_service[name].values()
        weakest = min({device.device_class for device in devices} or {Fleet(0).weakest})
        battery = min((device.battery_mah for device in devices), default=0)
        if lesson := agent.step(rate, Fleet(len(self._gateway.meters[name].active), weakest), now):
            agent.learned(lesson, await asyncio.to_thread(lesson.learn, self._settings.method))
        setting = agent.recommendation()
        if isinstance(setting, str):
            self._gateway.views.advice[name] = Advice(why_none=setting)
            self._wanted.pop(name, None)
            return
        life = years(battery, agent.predict(setting).microamperes)
        self._gateway.views.advice[name] = Advice(setting, lifetime_years=life)
        proposal, last_open = self._wanted.get(name, (None, now))
        if proposal and any(entry.id == proposal.id for entry in self._host.entries()):
            last_open = now
        if not proposal or proposal.change != Tune(name, setting) or now - last_open > ASK_AGAIN_AFTER:
            proposal, last_open = self._proposal(agent, setting, life), now
        self._wanted[name] = proposal, last_open

    def _proposal(self, agent: Recommender, setting: Setting, life: float) -> Proposal:
        name, ahead = agent.service.name, agent.predict(setting)
        return Proposal(
            id=self._host.next_id("s"), engine=ENGINE, change=Tune(name, setting), key=f"service:{name}", subject=name,
            reason=f"{agent.fleet.devices} devices send {agent.history[-1]:.3g} readings a second each; "
            f"on the twin this meets the targets, and a battery lasts {life:.1f} years",
            expected=Expected(harm=ahead.loss, worst_hit=name),
            predicted={"microamperes": ahead.microamperes, "loss": ahead.loss, "late": ahead.late, "years": life},
        )  # fmt: skip

    def rehearse(self, change: Tune) -> Expected | str:
        agent = self._agents.get(change.service)
        if not agent or not agent.fleet.devices:
            return f"no load of {change.service} is on record"
        if change.setting not in settings_within(agent.service.limits):
            return "it is outside the service's limits"
        ahead = agent.predict(change.setting)
        if not ahead.met:
            return f"at this load {ahead.loss:.1%} would be lost and {ahead.late:.1%} late"
        return Expected(harm=ahead.loss, worst_hit=change.service)

    def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        now, found = time.monotonic(), {}
        self._tuned_at = {change.entry.id: self._tuned_at.get(change.entry.id, now) for change in changes}
        for entry, _ in changes:
            change, since = entry.proposal.change, self._tuned_at[entry.id]
            if not isinstance(change, Tune) or not (agent := self._agents.get(change.service)):
                continue
            meter = self._gateway.meters[change.service]
            verdict = judge(agent.service, change.setting, meter.quality(since), now - max(meter.last_heard, since))
            if verdict.verdict == "harmed":
                agent.ban(change.setting, now)
            elif change.service not in self._wanted and agent.fleet.devices:
                verdict = Measurement(verdict.verdict, "gone", verdict.reason)
            found[entry.id] = verdict
        return found
