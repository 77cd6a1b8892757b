"""Router counters in; alerts, evidence, questions and retraining out."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from netreeve.act.interfaces import Interfaces
from netreeve.app.learner import views
from netreeve.app.learner.collecting import LIBRARIES, collect, follow_topology
from netreeve.app.learner.questions import Open, Questions
from netreeve.app.learner.settings import LearnerSettings
from netreeve.app.learner.shutdowns import ENGINE, Shutdowns
from netreeve.app.learner.trainer import Trainer
from netreeve.app.part import Host, InForce, Part
from netreeve.app.sensing.watch import Watch as FlowWatch
from netreeve.decide.learner.health import Condition
from netreeve.decide.learner.model import Model
from netreeve.decide.learner.renewal import doubt_of
from netreeve.decide.learner.training import Plan
from netreeve.decide.learner.watch import Watch
from netreeve.model.changes.interfaces import Shutdown
from netreeve.model.errors import InputError
from netreeve.model.examples import Examples
from netreeve.model.extras import require
from netreeve.model.incident import Expected, Incident
from netreeve.model.proposal import Measurement, Proposal
from netreeve.model.sensors import Readings, Sensors
from netreeve.store import router_models
from netreeve.store.models import DamagedError
from netreeve.twin.topology import Topology

FLAPPING, REST = "it is flapping", 900.0
SILENT_AFTER, MOST_LINKED, MOST_CITED, MOST_ALERTS = 6, 1000, 5, 100


class Learner(Part):
    name = ENGINE

    def __init__(self, settings: LearnerSettings, host: Host) -> None:
        self._settings, self._host, self._sensors = settings, host, Sensors(settings.sensors)
        self._routers = {router.name: router for router in settings.router}
        for router in settings.router:
            require(LIBRARIES[router.protocol], "telemetry")
            if router.counters and not self._sensors.paths(router.data_model):
                raise InputError(f"{router.name}: the sensors have no path of the model {router.data_model}")
        plan = Plan(settings.method, settings.false_positives)
        new_watch = partial(Watch, self._sensors, settings.interval, plan, settings.min_pps)
        self.watches = {router.name: new_watch() for router in settings.router if router.counters}
        ledger = host.ledger(Interfaces.name)
        if any(router.configure for router in settings.router) or ledger.read():
            self.actuators = [Interfaces(self._routers, ledger)]
        self.questions, self._shutdowns = Questions(), Shutdowns(host, self.watches)
        self._stand_in: Model | None = None
        self._problems: dict[str, dict[str, str]] = {name: {} for name in self._routers}
        self._shown: dict[str, dict[Condition, str]] = {name: {} for name in self.watches}
        self._alerts: set[str] = set()
        self._heard: dict[str, float] = {}
        self._due: dict[str, str] = {}  # routers that wait for training, and why
        self._cited: OrderedDict[str, dict[str, Examples | None]] = OrderedDict()  # by incident and router
        self._told, self._saving, self._loaded = asyncio.Event(), asyncio.Lock(), False

    def warnings(self) -> list[str]:
        files = ((router.name, file) for router in self._settings.router for file in router.files())
        found = [f"{name}: there is no file {file}" for name, file in files if not Path(file).expanduser().is_file()]
        if any(router.topology for router in self._settings.router) and "routing" not in self._host.settings.parts:
            found.append("a topology is read over NETCONF, but there is no [routing] table to use it")
        return found

    async def run(self) -> None:
        if not self._loaded:
            await self._load()
        interval = self._settings.interval
        async with asyncio.TaskGroup() as tasks:
            for name, router in self._routers.items():
                report = partial(self._report, name)
                if router.counters:
                    tasks.create_task(collect(router, self._sensors, interval, partial(self.take, name), report))
                if router.topology:
                    tasks.create_task(follow_topology(router, interval, self._take_topology, report))
            tasks.create_task(self._train())
            while True:
                await asyncio.sleep(min(interval, 1))
                self._mind_silence()
                await self._give_evidence()

    def _file(self, name: str) -> Path:
        return self._host.state / "learner" / f"{name}.npz"

    async def _load(self) -> None:
        for name, watch in self.watches.items():
            if (path := self._file(name)).exists():
                try:
                    watch.restore(*await asyncio.to_thread(router_models.load, path))
                except DamagedError as error:
                    path.replace(path.with_suffix(".damaged"))
                    self._report(name, "model", f"{error}; it is learned anew")
                if watch.model and not self._stand_in:
                    await self._offer(watch.model, watch)
        self._loaded = True

    async def _offer(self, model: Model, watch: Watch) -> None:
        """Compile its kernels off the loop. Routers with no model borrow it, unless answers have made it special."""
        await asyncio.to_thread(model.score, watch.answers[:0])
        if not len(watch.answers):
            self._stand_in = model

    async def _save(self, name: str) -> None:
        watch = self.watches[name]
        try:
            async with self._saving:
                kept = router_models.Kept(watch.model, watch.previous, watch.answers)
                await asyncio.to_thread(router_models.save, self._file(name), kept)
            self._report(name, "model", None)
        except (InputError, OSError) as error:
            self._report(name, "model", f"the model runs, but cannot be saved: {error}")

    def _alert(self, key: str, message: str | None) -> None:
        """The daemon's list of alerts is bounded. A thousand silent routers must leave room for a flood."""
        if message is None:
            self._alerts.discard(key)
        elif len(self._alerts) < MOST_ALERTS * (2 if key.startswith("ddos:") else 1) or key in self._alerts:
            self._alerts.add(key)
        else:
            return
        self._host.alert(key, message)

    def _report(self, name: str, topic: str, problem: str | None) -> None:
        if (topic in self._problems[name]) != (problem is not None):
            self._alert(f"telemetry:{name}:{topic}", problem and f"{name}: {problem}")
        self._problems[name].pop(topic, None)
        self._problems[name] |= {topic: problem} if problem else {}

    def _take_topology(self, topology: Topology) -> None:
        if replace := getattr(self._host.parts.get("routing"), "replace_topology", None):
            replace(topology)
        self._host.emit("topology", {"nodes": len(topology.nodes), "links": len(topology.links)})

    def take(self, name: str, readings: Readings) -> None:
        watch = self.watches[name]
        self._heard.setdefault(name, time.monotonic())
        if not watch.step(readings, self._stand_in):
            return
        self._heard[name] = time.monotonic()
        self._report(name, "samples", None)
        self._show(name)
        if watch.doubtful and (model := watch.model or self._stand_in):
            verdict, row = watch.doubtful
            question = views.Question(
                self._host.next_id("q"), name, verdict.interface, verdict.at, verdict.flood, str(verdict)
            )
            self.questions.offer(Open(question, row, float(doubt_of(model, row)[0])))
        if why := watch.why_train():
            self._due[name] = why

    def _mind_silence(self) -> None:
        oldest = time.monotonic() - max(SILENT_AFTER * self._settings.interval, 5)
        for name in (name for name, heard in self._heard.items() if heard < oldest and not self._problems[name]):
            self._report(name, "samples", "its packet counters have stopped coming, so a flood would not be seen")

    def _show(self, name: str) -> None:
        old, new = self._shown[name], dict(self.watches[name].conditions)
        for condition in sorted(old.keys() ^ new.keys()):
            kind, where = condition.kind, f"{name} {condition.interface}".strip()
            key, title = (f"ddos:{name}", "likely flood") if kind == "flood" else (f"health:{where}:{kind}", kind)
            self._alert(key, f"{where}: {title}: {new[condition]}" if condition in new else None)
            if kind == "flapping" and self._routers[name].configure:
                change = Shutdown(name, condition.interface)
                if condition in new:
                    self._shutdowns.propose(change, REST, FLAPPING)
                else:
                    self._shutdowns.drop(change, FLAPPING)
        self._shown[name] = new

    async def _give_evidence(self) -> None:
        """Counters carry no addresses, so all that ties a verdict to an incident is that they coincide."""
        judging = [name for name, watch in self.watches.items() if watch.usual and (watch.model or self._stand_in)]
        if not judging:
            return
        floods = {name: flood for name in judging if (flood := self.watches[name].flood)}
        lines: dict[str, list[str]] = {}
        for identifier, since in ((i.id, i.detected_at) for i in self._host.floods.open_incidents()):
            cited = self._cited.setdefault(identifier, {})
            for name in [name for name in floods if name not in cited][: max(MOST_CITED - len(cited), 0)]:
                verdict, cited[name] = floods[name]
                lines.setdefault(identifier, []).append(
                    f"counters: a flood enters {name} by {verdict.interface}: {verdict}"
                )
            if not cited and time.time() - since > 4 * self._settings.interval:
                cited[""], lines[identifier] = None, [f"counters: no flood shows on the {len(judging)} routers watched"]
        while len(self._cited) > MOST_LINKED:
            self._cited.popitem(last=False)
        if lines:
            await self._host.floods.ask_all(FlowWatch.add_evidence, lines)

    async def _train(self) -> None:
        trainer = Trainer()
        try:
            while True:
                if not self._due:
                    await asyncio.sleep(min(self._settings.interval, 1))
                    continue
                name = min(self._due, key=lambda name: self._due[name] != "feedback")
                why, started = self._due[name], time.monotonic()
                self._told.clear()
                await self._renew(trainer, name, why)
                del self._due[name]
                rest = (time.monotonic() - started) * (1 / self._settings.training_share - 1)
                told = asyncio.create_task(self._told.wait())
                try:
                    await asyncio.wait([told], timeout=rest)
                finally:
                    told.cancel()
        finally:
            trainer.close()

    async def _renew(self, trainer: Trainer, name: str, why: str) -> None:
        watch = self.watches[name]
        homework = watch.homework()
        try:
            renewal = await trainer.study(homework)
        except Exception as error:
            return self._report(name, "training", f"training failed, and the running model stays: {error!r}")
        self._report(name, "training", None)
        if replaced := renewal.better and watch.model is homework.model:  # else it was rolled back meanwhile
            await self._offer(renewal.model, watch)
            watch.adopt(renewal)
            await self._save(name)
        losses = {"loss": renewal.loss, "old_loss": renewal.old_loss}
        return self._host.emit(
            "model", {"router": name, "why": why, "replaced": replaced, "kind": renewal.model.card.kind} | losses
        )

    async def rehearse(self, proposal: Proposal) -> Expected | str:
        return self._shutdowns.rehearse(proposal)

    async def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        return {change.entry.id: self._shutdowns.measure(change) for change in changes}

    async def dismiss(self, incident: Incident) -> None:
        for name, row in list(self._cited.get(incident.id, {}).items()):
            if row is not None:
                await self.tell(name, row, False)

    def status(self) -> Mapping[str, object]:
        conditions = [condition.kind for watch in self.watches.values() for condition in watch.conditions]
        return {
            "routers": len(self._routers),
            "with_problems": sum(map(bool, self._problems.values())),
            "with_models": sum(watch.model is not None for watch in self.watches.values()),
            "floods": conditions.count("flood"),
            "health_alerts": len(conditions) - conditions.count("flood"),
            "questions": len(self.questions.listed()),
            "waiting_for_training": len(self._due),
        }

    # What the operator can ask for.

    def watch(self, name: str) -> Watch:
        if name not in self.watches:
            raise InputError(f"no counters are taken from a router {name!r}")
        return self.watches[name]

    async def tell(self, name: str, row: Examples, attack: bool) -> None:
        """Once for each row, though several incidents may cite it."""
        self.watches[name].tell(row, attack)
        self.questions.forget(row)
        for cited in (cited for cited in self._cited.values() if cited.get(name) is row):
            cited[name] = None
        self._show(name)
        if self.watches[name].usual:
            self._due[name] = "feedback"
            self._told.set()
        await self._save(name)

    def incidents_citing(self, name: str, row: Examples) -> list[str]:
        return [identifier for identifier, cited in self._cited.items() if cited.get(name) is row]

    async def roll_back(self, name: str) -> None:
        watch = self.watch(name)
        if watch.previous is None:
            raise InputError(f"{name} has no earlier model")
        await asyncio.to_thread(watch.previous.score, watch.answers[:0])
        watch.model, watch.previous = watch.previous, watch.model
        await self._save(name)

    def shut_down(self, name: str, order: views.ShutdownOrder, who: str) -> str:
        if name not in self._routers or not self._routers[name].configure:
            raise InputError(f"no router {name!r} has `configure = true`")
        return self._shutdowns.propose(Shutdown(name, order.interface), order.seconds, f"asked for by {who}")

    def view(self, name: str) -> views.RouterView:
        problem, protocol = "; ".join(self._problems[name].values()) or None, self._routers[name].protocol
        if not (watch := self.watches.get(name)):
            return views.RouterView(name, protocol, problem, None, 0, None, None, [], None, False, {})
        troubles = [views.Trouble(*condition, text) for condition, text in watch.conditions.items()]
        model = None
        if watch.model:
            card, merit = watch.model.card, watch.model.card.held_back
            model = views.ModelView(card.kind, list(card.features), card.threshold, merit.recall, merit.false_positives)
        return views.RouterView(
            name, protocol, problem, watch.frame.at if watch.frame else None, watch.samples,
            round(watch.usual.packets) if watch.usual else None, next((t for t in troubles if t.kind == "flood"), None),
            [t for t in troubles if t.kind != "flood"], model, watch.previous is not None, dict(watch.counters.noted),
        )  # fmt: skip

    def routers(self) -> list[views.RouterView]:
        return [self.view(name) for name in self._routers]

    def interfaces(self, name: str) -> list[views.InterfaceView]:
        frame, sensors = self.watch(name).frame, self._sensors.names
        return [
            views.InterfaceView(
                place, {sensors[column]: float(rates[column]) for column in np.flatnonzero(np.isfinite(rates))}
            )
            for place, rates in (zip(frame.places, frame.rates, strict=True) if frame else ())
        ]
