"""`netreeve check`: build everything, start nothing, and say what would not work as the operator may think."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from netreeve.act.nftables import nft_program
from netreeve.app.daemon import Daemon
from netreeve.app.enforcement import may_act
from netreeve.app.places import host_and_port
from netreeve.app.settings import Settings
from netreeve.decide.ddos.escalation import ENGINE
from netreeve.model.changes.mitigation import Blackhole, Divert, Filter
from netreeve.model.errors import InputError
from netreeve.model.extras import require
from netreeve.model.match import Match
from netreeve.model.prefixes import parse_prefix
from netreeve.model.protection import Protected
from netreeve.model.protocols import UDP
from netreeve.store.journal import Journal


def require_work(settings: Settings) -> None:
    if not settings.protect and not settings.parts:
        raise InputError("nothing to protect: pass --protect PREFIX, or add a [[protect]] table to the settings")


async def check(settings: Settings) -> list[str]:
    """Warnings. What cannot run at all raises InputError."""
    require_work(settings)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Journal(Path(folder))) as journal:
        daemon = Daemon(replace(settings, state=folder), journal)
        warnings = [text for entry in settings.protect if (text := _lack_of_remedy(daemon, entry))]
        warnings += _actuator_warnings(daemon) + [text for part in daemon.parts.values() for text in part.warnings()]
    for path in filter(None, (settings.api.tls_certificate, settings.api.tls_key)):
        if not os.access(path, os.R_OK):
            raise InputError(f"api: cannot read {path}")
    if settings.cluster:
        require("nats", "cluster")
        settings.cluster.tls()
    exposed = [address for address in settings.flows.listen if host_and_port(address)[0] not in ("127.0.0.1", "::1")]
    if exposed and not settings.exporter:
        warnings.append(f"listening on {exposed[0]}, but with no [[exporter]] only loopback may send")
    if settings.protect and not settings.flows.listen and not settings.flows.mirror:
        warnings.append("flows.listen and flows.mirror are empty, so no flow can arrive")
    if settings.exporter and not exposed:
        warnings.append("exporters are listed, but flows.listen is on loopback alone, where they cannot reach it")
    if any(entry.limit_action == "alert" and (entry.limit_pps or entry.limit_bps) for entry in settings.protect):
        warnings.append('some fixed limits only alert; to confirm them, set limit_action = "mitigate"')
    if settings.cluster and "services" in settings.parts:
        warnings.append("a standby has no copy of the devices and their readings: run [services] outside the cluster")
    if daemon.sources and settings.modes.get(ENGINE, "observe") == "observe":
        warnings.append(
            f'actuators are set up, but floods are only observed until [modes] has {ENGINE} = "approve" or "auto"'
        )
    return warnings


def _lack_of_remedy(daemon: Daemon, entry: Protected) -> str | None:
    network = entry.network
    host = next(
        (h for a in (network[-1], network[0]) if not daemon.refusal(Blackhole(h := str(parse_prefix(str(a)))))), None
    )
    sample = Filter(Match(dst=str(network), proto=(UDP,), sport=((123, 123),)))
    if not daemon.refusal(sample) or not daemon.refusal(Divert(str(network))):
        return None
    if host and daemon.settings.uplink:
        return None
    why = daemon.refusal(Blackhole(str(parse_prefix(str(network[-1])))) if entry.blackhole else sample)
    return f"{network} has no remedy: {why or 'a blackhole needs an [[uplink]], to know when it is in danger'}"


def _actuator_warnings(daemon: Daemon) -> list[str]:
    settings, warnings = daemon.settings, []
    for name, worker in daemon.workers.items():
        if not may_act(worker.actuator, settings.supervisor.allow_lasting):
            warnings.append(
                f'{name} will not run: its changes would outlive netreeve. Add "{name}" to supervisor.allow_lasting'
            )
    warnings += [
        f"allow_lasting names {n}, which is not set up"
        for n in settings.supervisor.allow_lasting
        if n not in daemon.workers
    ]
    programs = [hook.command[0] for hook in settings.hook] + [nft_program()] * settings.nftables.enabled
    return warnings + [f"{program} is missing or not executable" for program in programs if not shutil.which(program)]
