"""Keeps each router's counters coming, and the twin's topology current."""

import asyncio
import contextlib
import importlib
import random
import traceback
from collections.abc import Callable

from netreeve.model.errors import InputError
from netreeve.model.routers import PathsRefusedError, Router, RouterError
from netreeve.model.sensors import Readings, Sensors
from netreeve.twin.topology import Topology

LIBRARIES = {"gnmi": "pygnmi", "netconf": "ncclient", "snmp": "pysnmp"}
LONGEST_WAIT, TOPOLOGY_EVERY = 60.0, 6  # seconds, and intervals
Report = Callable[[str, str | None], None]  # a topic, and its problem or None


def _cause(error: Exception) -> str:
    if isinstance(error, RouterError | InputError):
        return str(error)
    traceback.print_exception(error)
    return f"a fault: {error!r}"


async def collect(
    router: Router, sensors: Sensors, interval: float, take: Callable[[Readings], None], report: Report
) -> None:
    """Never ends, and one router's failure touches no other."""
    source = await asyncio.to_thread(importlib.import_module, f"netreeve.observe.counters.{router.protocol}")
    paths, wait = sensors.paths(router.data_model), min(interval, 1.0)
    await asyncio.sleep(random.uniform(0, interval))  # so that the routers' samples do not all come at once
    while True:
        try:
            async with contextlib.aclosing(source.readings(router, paths, sensors, interval)) as bursts:
                async for burst in bursts:
                    wait = min(interval, 1.0)
                    report("input", None)
                    take(burst)
        except Exception as error:
            first_group = sensors.paths(router.data_model, groups=1)
            if isinstance(error, PathsRefusedError) and first_group and paths != first_group:
                paths = first_group
                report("sensors", f"only the first sensor group is pulled, since it refused the whole: {error}")
                continue
            report("input", f"no counters: {_cause(error)}")
        await asyncio.sleep(wait)
        wait = min(2 * wait, LONGEST_WAIT)


async def follow_topology(router: Router, interval: float, take: Callable[[Topology], None], report: Report) -> None:
    """Hands on only what differs from the last, so that measurements on the twin's links stay."""
    from netreeve.observe.counters.netconf import networks
    from netreeve.observe.topologies import from_rfc8345

    last = None
    while True:
        try:
            if (document := await networks(router)) != last:
                take(await asyncio.to_thread(from_rfc8345, document))
                last = document
            report("topology", None)
        except Exception as error:
            report("topology", f"the topology cannot be read, and the last one stays: {_cause(error)}")
        await asyncio.sleep(TOPOLOGY_EVERY * interval)
