"""When to reroute, which few changes to ask for, and when to let them go. No I/O and no clock."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from netreeve.decide.routing.detour_moves import DIRECT
from netreeve.model.changes.rerouting import Detour, Reroute, Steer
from netreeve.model.errors import InputError
from netreeve.model.incident import Expected
from netreeve.model.kernel import Array
from netreeve.model.proposal import Measurement
from netreeve.twin.steering import Steering

CALM, LEAST_GAIN, TARGETS_TRIED, SEARCH_SECONDS = 0.9, 0.02, 8, 0.5
Planner = Callable[[Steering, Sequence[Steer], float, int], list[Steer]]  # held changes, the goal, the most changes


def by_next_hops(options: Callable[[str], Sequence[Reroute]]) -> Planner:
    """Greedy: the reroute that most lowers the busy links, until the goal is met. `options` lists those to a target."""

    def plan(twin: Steering, held: Sequence[Steer], goal: float, most: int) -> list[Steer]:
        changes, names, capacity = [c for c in held if isinstance(c, Reroute)], twin.topology.nodes, twin.igp.capacity
        level = twin.utilisation(changes)
        while level.max() > goal and len(changes) < most:
            own = {t: [c for c in changes if c.target == names[t]] for t in twin.igp.targets.tolist()}
            loads, hot = {t: twin.towards(t, own[t]) for t in own}, int(level.argmax())
            best, lowest = None, 0.99 * _strain(level, level.max())
            crossing = sorted((t for t in own if loads[t][hot] and options(names[t])), key=lambda t: -loads[t][hot])
            for target in crossing[:TARGETS_TRIED]:
                for option in options(names[target]):
                    if all(option.node != other.node for other in own[target]):
                        with contextlib.suppress(InputError):
                            after = level + (twin.towards(target, [*own[target], option]) - loads[target]) / capacity
                            if after.max() <= level.max() and (strain := _strain(after, level.max())) < lowest:
                                best, lowest = option, strain
            if best is None:
                break
            changes.append(best)
            level = twin.utilisation(changes)
        return list(changes)

    return plan


def _strain(level: Array, peak: float) -> float:
    return float(np.exp(30 * (level / peak - 1)).sum())


def by_segments(detour: Callable[[str, str, str], Detour]) -> Planner:
    """`detour` makes the change for a source, a via and a target. Demands must have one row a pair."""

    def plan(twin: Steering, held: Sequence[Steer], goal: float, most: int) -> list[Steer]:
        from netreeve.decide.routing.detours import Search

        search, names = Search(twin.igp, most), twin.topology.nodes
        pairs = [(names[s], names[t]) for s, t in zip(*search.flows[:2], strict=True)]
        known = {(change.node, change.target): twin.topology.node(change.via) for change in held}
        start = np.array([known.get(pair, DIRECT) for pair in pairs])
        search.offer(start, search.usage(start))
        search.improve(goal, SEARCH_SECONDS, start, rounds=8)
        vias = search.finish(goal).tolist()
        return [detour(s, names[via], t) for (s, t), via in zip(pairs, vias, strict=True) if via != DIRECT]

    return plan


class Plan(NamedTuple):
    changes: list[Steer]
    before: Array  # utilisation with the changes that were held
    after: Array
    note: str = ""


class Relief:
    def __init__(self, planner: Planner, threshold: float, hold: float, most: int, filter_wait: float) -> None:
        self._planner, self._threshold, self._hold, self._most = planner, threshold, hold, most
        self._filter_wait = filter_wait
        self._congested_since: float | None = None
        self._next_try, self._stuck = 0.0, ""
        self._idle_since: dict[Steer, float] = {}

    def step(self, twin: Steering, held: Sequence[Steer], flooded: Collection[int], sure: bool, now: float) -> Plan:
        """`flooded` are nodes whose flood has no filter yet. Unless `sure` of the demands, nothing is let go."""
        changes = _possible(twin, held)
        level = twin.utilisation(changes)
        if level.max(initial=0) <= self._threshold:
            self._congested_since, self._stuck = None, ""
            changes = self._still_needed(twin, changes, now) if sure else changes
            return Plan(changes, level, twin.utilisation(changes))
        self._idle_since = {}
        if self._congested_since is None:
            self._congested_since = now
        if now < max(self._congested_since + self._hold, self._next_try):
            return Plan(changes, level, level, self._stuck)
        if now < self._congested_since + self._filter_wait:
            if any(twin.towards(target, [])[level > self._threshold].any() for target in flooded):
                return Plan(changes, level, level, "a flood crosses it, which is to be filtered first")
        self._next_try = now + self._hold
        wanted = self._planner(twin, changes, CALM * self._threshold, self._most)
        if (after := twin.utilisation(wanted)).max() > level.max() * (1 - LEAST_GAIN):
            self._stuck = "no further reroute would relieve it"
            return Plan(changes, level, level, self._stuck)
        self._stuck = ""
        return Plan(wanted, level, after)

    def _still_needed(self, twin: Steering, changes: list[Steer], now: float) -> list[Steer]:
        needed = list(changes)
        for change in reversed(changes):
            rest = [other for other in needed if other != change]
            if twin.utilisation(rest).max() <= CALM * self._threshold:
                needed = rest
        if twin.utilisation([]).max(initial=0) <= CALM * self._threshold:
            needed = []
        self._idle_since = {change: self._idle_since.get(change, now) for change in changes if change not in needed}
        return [change for change in changes if now - self._idle_since.get(change, now) <= self._hold]


def _possible(twin: Steering, held: Sequence[Steer]) -> list[Steer]:
    """After a failure, a change may have lost its link, or come to loop."""
    with contextlib.suppress(InputError):
        twin.utilisation(held)
        return list(held)
    kept: list[Steer] = []
    for change in held:
        with contextlib.suppress(InputError):
            twin.utilisation([*kept, change])
            kept.append(change)
    return kept


def rehearse(twin: Steering, change: Steer, running: Sequence[Steer], wanted: Sequence[Steer]) -> Expected | str:
    """It must be safe beside what is in force, and its plan must help. `harm` is the loss it could add by itself."""
    others = _possible(twin, [other for other in running if (other.node, other.target) != (change.node, change.target)])
    before, alone = twin.utilisation(others), twin.utilisation([*others, change])
    after = twin.utilisation([*(other for other in wanted if other != change), change])
    if after.max() >= twin.utilisation([]).max():
        return f"the busiest link would be at {after.max():.0%}, which is no better than without it"
    lost = 1 / np.maximum(before, 1) - 1 / np.maximum(alone, 1)
    worst = int(lost.argmax())
    return Expected(
        harm=max(float(lost[worst]), 0.0), worst_hit=twin.topology.links[worst] if lost[worst] > 0 else None
    )


def verdict(
    before: dict[str, float], seen: dict[str, float], link: str, promised: float, threshold: float
) -> Measurement:
    """Compares measured utilisations, by link, from before a change and since. `promised` is the twin's for `link`."""
    worst = max([threshold, promised, *before.values()])
    for other in seen.keys() & before.keys():
        if other != link and seen[other] > worst * (1 + LEAST_GAIN):
            return Measurement("harmed", "present", f"{other} rose from {before[other]:.0%} to {seen[other]:.0%}")
    if link not in seen or link not in before:
        return Measurement("unknown", "present", f"no counter covers {link}; the twin puts it at {promised:.0%}")
    story = f"{link} went from {before[link]:.0%} to {seen[link]:.0%}"
    if seen[link] <= CALM * threshold or before[link] - seen[link] >= max(before[link] - promised, LEAST_GAIN) / 4:
        return Measurement("helped", "present", story)
    if promised >= before[link]:  # a full link cannot show how much less is offered to it
        return Measurement("unknown", "present", story)
    return Measurement("no-effect", "present", story)
