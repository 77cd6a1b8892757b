"""Keeps each peer's routes equal to the plan, within what it supports and its cap."""

from collections.abc import Sequence
from pathlib import Path

from netreeve.act.actuator import Ending, Outcome
from netreeve.act.bgp.settings import BgpSettings, Peer
from netreeve.act.bgp.speaker import Speaker
from netreeve.act.render.exabgp import flow_route, unicast_route
from netreeve.act.render.flowspec import Route, routes_for, strictest
from netreeve.model.changes import Change
from netreeve.model.changes.mitigation import Blackhole, Divert, Filter
from netreeve.model.extras import require
from netreeve.model.match import Match
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import Lease

LONGEST_RESTART = 30  # seconds
Routes = dict[object, str]  # by NLRI: the text to announce it with


class Bgp:
    name = "bgp"
    ending: Ending = "watchdog"

    def __init__(
        self, settings: BgpSettings, exempt: Sequence[Match], folder: Path, lease: float, graceful: bool = False
    ) -> None:
        """If `graceful`, the peers keep our routes while another controller takes over, within the same lease."""
        require("exabgp", "bgp")
        self._settings, self.exempt, self._folder = settings, exempt, folder
        self._restart_time = max(int(min(lease / 2, LONGEST_RESTART)), 1) if graceful else 0
        self._patience = max(lease - self._restart_time, lease / 2)
        self._speaker: Speaker | None = None
        self._announced: dict[str, Routes] = {}

    def handles(self, change: Change) -> bool:
        return any(self._flow_routes(peer, change) or _unicast_route(peer, change) for peer in self._settings.peer)

    def _flow_routes(self, peer: Peer, change: Change) -> list[Route]:
        if isinstance(change, Filter) and "flowspec" in peer.supports and change.match.version in peer.families:
            return routes_for(change, self.exempt, peer.accept_rules) or []
        return []

    def _plan(self, peer: Peer, leases: Sequence[Lease]) -> tuple[Routes, dict[str, list[object]], int]:
        """The peer's routes, the NLRIs of each proposal that fits, and how many do not."""
        flows: list[Route] = []
        unicast: Routes = {}
        needs, used, left_out = {}, set[object](), 0
        for proposal, _ in leases:
            routes, text = self._flow_routes(peer, proposal.change), _unicast_route(peer, proposal.change)
            keys: list[object] = [text.split()[1]] if text else [route.match for route in routes]
            if len(used) + len(set(keys) - used) > peer.max_routes:
                left_out += 1
            elif keys:
                needs[proposal.id] = keys
                used.update(keys)
                flows += routes
                if text and (keys[0] not in unicast or isinstance(proposal.change, Blackhole)):
                    unicast[keys[0]] = text
        return {route.match: flow_route(route) for route in strictest(flows)} | unicast, needs, left_out

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        if self._speaker and not self._speaker.alive:
            await self.close()
        if self._speaker is None:
            self._speaker, self._announced = (
                Speaker(self._settings, self._folder, self._patience, self._restart_time),
                {},
            )
            await self._speaker.start()
        in_force, problems = dict[str, int | None](), []
        for peer in self._settings.peer:
            wanted, needs, left_out = self._plan(peer, leases)
            announced = self._announced.setdefault(peer.name, {})
            refused = await self._send_difference(self._speaker, peer, announced, wanted)
            if self._restart_time and peer.name in self._speaker.fresh:  # it may now drop those of the last session
                self._speaker.fresh.remove(peer.name)
                await self._speaker.send([f"neighbor {peer.name} announce eor {f}" for f in peer.address_families])
            if peer.name in self._speaker.up:
                in_force |= dict.fromkeys(i for i, keys in needs.items() if all(key in announced for key in keys))
            else:
                problems.append(f"the session with {peer.name} is down")
            problems += [f"{left_out} changes exceed the route cap of {peer.name}"] * bool(left_out)
            problems += [f"ExaBGP refused a route for {peer.name}"] * refused
        return Outcome(in_force, "; ".join(problems) or None)

    async def _send_difference(self, speaker: Speaker, peer: Peer, announced: Routes, wanted: Routes) -> bool:
        """Accept routes go up before their filter and come down after it. True if a command was refused."""
        gone = [(key, "withdraw", text) for key, text in reversed(announced.items()) if key not in wanted]
        new = [(key, "announce", text) for key, text in wanted.items() if announced.get(key) != text]
        steps = gone + new if len(announced) + len(new) > peer.max_routes else new + gone
        answers = (
            await speaker.send([f"neighbor {peer.name} {verb} {text}" for _, verb, text in steps]) if steps else []
        )
        for (key, verb, text), taken in zip(steps, answers, strict=True):
            if taken and verb == "announce":
                announced[key] = text
            elif taken:
                del announced[key]
        return not all(answers)

    async def close(self) -> None:
        speaker, self._speaker = self._speaker, None
        if speaker:
            await speaker.stop()


def _unicast_route(peer: Peer, change: Change) -> str | None:
    if not isinstance(change, Blackhole | Divert) or change.kind not in peer.supports:
        return None
    version = parse_prefix(change.prefix).version
    if isinstance(change, Blackhole):
        hop, communities = (peer.next_hop, peer.next_hop6)[version == 6], peer.blackhole_communities
    else:
        hop, communities = (peer.divert_next_hop, peer.divert_next_hop6)[version == 6] or "", peer.divert_communities
    return unicast_route(change.prefix, hop, communities) if hop and version in peer.families else None
