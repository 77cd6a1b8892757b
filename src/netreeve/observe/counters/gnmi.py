"""gNMI subscriptions, with pygnmi's protocol bindings on asyncio.

pygnmi's own client is not used: it takes threads for each router, and without a CA it trusts whatever it is shown.
"""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import grpc
import msgspec
from pygnmi.spec.v080 import gnmi_pb2 as pb
from pygnmi.spec.v080.gnmi_pb2_grpc import gNMIStub

from netreeve.model.routers import PathsRefusedError, Router, RouterError, content, secret
from netreeve.model.sensors import BURST, Readings, SensorPath, Sensors, bare
from netreeve.observe.counters.leaves import LONGEST_NAME, number

MOST_READINGS, SILENT_INTERVALS = 200_000, 6
REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNIMPLEMENTED)
Steps = tuple[str, ...]
Keys = dict[str, str]


def request(paths: Sequence[SensorPath], interval: float, encoding: str) -> Any:
    wanted = pb.SubscriptionList(mode=pb.SubscriptionList.STREAM, encoding=encoding.upper())
    for entry in paths:
        origin = "openconfig" if entry.model == "openconfig" else entry.path.partition(":")[0]
        for leaf in entry.leaves.values():
            text = f"{entry.path}/{leaf}"
            keys = (dict.fromkeys(re.findall(r"\[(.+)\]", step), "*") for step in text.split("/"))
            path = pb.Path(
                origin=origin, elem=[pb.PathElem(name=n, key=k) for n, k in zip(bare(text), keys, strict=True)]
            )
            wanted.subscription.add(path=path, mode=pb.SAMPLE, sample_interval=round(interval * 1e9))
    return pb.SubscribeRequest(subscribe=wanted)


def _steps(path: Any) -> tuple[Steps, Keys]:
    elements = path.elem
    return tuple(e.name.rpartition(":")[2] for e in elements), {k: v for e in elements for k, v in e.key.items()}


class Notifications:
    """Gathers readings from scalar updates, and from JSON at any depth."""

    def __init__(self, paths: Sequence[SensorPath], sensors: Sensors) -> None:
        self._leaves = {
            bare(f"{entry.path}/{leaf}"): (entry.place(""), entry.key, sensors.column[name])
            for entry in paths
            for name, leaf in entry.leaves.items()
        }
        self._keys = {entry.key for entry in paths if entry.key}
        self._within = {steps[:depth] for steps in self._leaves for depth in range(len(steps))}
        self.readings: Readings = {}

    def add(self, notification: Any) -> None:
        at, (prefix, outer) = notification.timestamp / 1e9 or time.time(), _steps(notification.prefix)
        for update in notification.update:
            steps, keys = _parsed(update.path)
            typed = update.val
            if (kind := typed.WhichOneof("value")) is None:
                continue
            value = getattr(typed, kind)
            if kind.startswith("json"):
                try:
                    value = msgspec.json.decode(value)
                except (ValueError, RecursionError, msgspec.DecodeError):
                    raise RouterError("it sent a value that is not JSON") from None
            for place, reading in self._walk(prefix + steps, outer | keys if keys else outer, value):
                self.readings[place] = reading, at
        if len(self.readings) > MOST_READINGS:
            raise RouterError(f"it sent more than {MOST_READINGS:,} values in one sample")

    def _walk(self, steps: Steps, keys: Keys, value: Any) -> Iterator[tuple[tuple[str, int], float]]:
        if leaf := self._leaves.get(steps):
            yield (leaf[0] + keys.get(leaf[1] or "", "")[:LONGEST_NAME], leaf[2]), number(value)
        elif steps in self._within:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict):
                    members = {name.rpartition(":")[2]: member for name, member in item.items()}
                    inner = {key: str(members[key]) for key in self._keys & members.keys()} | keys
                    for name, member in members.items():
                        yield from self._walk((*steps, name), inner, member)


_known_paths: dict[bytes, tuple[Steps, Keys]] = {}


def _parsed(path: Any) -> tuple[Steps, Keys]:
    """Routers send the same few paths for ever, and reading one costs more than all the rest."""
    if (found := _known_paths.get(raw := path.SerializeToString())) is None:
        found = _steps(path)
        if len(_known_paths) < 100_000 and len(raw) < 500:
            _known_paths[raw] = found
    return found


def _channel(router: Router) -> Any:
    system = ssl.get_default_verify_paths().cafile
    files = router.ca_file or system, router.key_file, router.certificate_file
    credentials = grpc.ssl_channel_credentials(*(content(file) if file else None for file in files))
    options: list[tuple[str, object]] = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    options += [("grpc.ssl_target_name_override", router.server_name)] if router.server_name else []
    host, port = router.endpoint
    return grpc.aio.secure_channel(f"dns:///{f'[{host}]' if ':' in host else host}:{port}", credentials, options)


async def readings(
    router: Router, paths: Sequence[SensorPath], sensors: Sensors, interval: float
) -> AsyncIterator[Readings]:
    login = {"username": router.username, "password": secret(router.password_file)}
    gathered, news = Notifications(paths, sensors), asyncio.Event()

    async def receive() -> None:
        try:
            call = gNMIStub(channel).Subscribe(metadata=[(key, value) for key, value in login.items() if value])
            await call.write(request(paths, interval, router.encoding))
            async for response in call:
                gathered.add(response.update)
                if gathered.readings:
                    news.set()
            raise RouterError("it ended the subscription")
        except (grpc.RpcError, asyncio.InvalidStateError):
            code, details = await call.code(), await call.details()
            details = details.replace(login["password"], "...") if login["password"] else details
            raise (PathsRefusedError if code in REFUSALS else RouterError)(f"{code.name}: {details[:300]}") from None
        finally:
            news.set()

    async with _channel(router) as channel:
        receiver = asyncio.create_task(receive())
        try:
            while True:
                try:
                    await asyncio.wait_for(news.wait(), max(SILENT_INTERVALS * interval, 15))
                except TimeoutError:
                    raise RouterError("it sends none of the sensors; is `model` right?") from None
                if receiver.done():
                    await receiver
                await asyncio.sleep(BURST * interval)
                if not receiver.done():
                    news.clear()
                burst, gathered.readings = gathered.readings, {}
                yield burst
        finally:
            receiver.cancel()
            await asyncio.gather(receiver, return_exceptions=True)
