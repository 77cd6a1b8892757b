"""Which routes the controller offers an agent."""

from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from math import inf

from netreeve.decide.overlay.flow import BETTER_BY
from netreeve.decide.overlay.mesh import Mesh
from netreeve.links.agents.messages import DEAD, MOST_PATHS, Goal, Reading, Route, route_cost


def candidates(
    mesh: Mesh, source: int, destination: int, readings: Mapping[int, Reading], goals: Sequence[Goal]
) -> list[Route]:
    """The best for each goal come first. The spares go by hops, since a link that is bad today may be good later."""
    arcs = range(len(mesh.head))
    measured = [[readings[arc].cost(goal) + 1e-6 if arc in readings else DEAD for arc in arcs] for goal in goals]
    ranked = [mesh.alternatives(source, destination, costs, 2) for costs in measured]
    spares = mesh.alternatives(source, destination, [1.0] * len(arcs), MOST_PATHS)
    firsts, *seconds = zip_longest(*ranked, fillvalue=()) if any(ranked) else [()]
    return [route for route in dict.fromkeys(chain(firsts, spares[:3], *seconds, spares)) if route][:MOST_PATHS]


def falls_short(
    approved: Sequence[Route], offered: Sequence[Route], readings: Mapping[int, Reading], goals: Sequence[Goal],
    margin: float,
) -> bool:  # fmt: skip
    """Whether some goal has a clearly better route outside the approved ones."""

    def least(routes: Sequence[Route], goal: Goal) -> float:
        return min((route_cost(readings, route, goal) for route in routes), default=inf)

    return any(least(approved, goal) > (1 + BETTER_BY) * least(offered, goal) + margin for goal in goals)
