"""MQTT through the operator's broker. A message is acknowledged only once it is on disk."""

import asyncio
import contextlib
import socket
import ssl
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import aiomqtt

from netreeve.links.devices import NOT_STORED, Door
from netreeve.links.topics import READINGS, error_body, errors_topic, format_of, sender_and_suffix
from netreeve.model.devices import RefusedError

RECONNECT_AFTER, TIMEOUT, CHUNK = 1.0, 10.0, 64 << 10
PUBLISH, QOS_1, RETAIN = 0x30, 0x02, 0x01


class Login(NamedTuple):
    host: str
    port: int
    client_id: str
    username: str | None
    password: str | None
    tls: ssl.SSLContext | None

    def client(self, lasting: bool) -> aiomqtt.Client:
        """The broker keeps a lasting session's messages while we are away."""
        client = aiomqtt.Client(
            self.host, self.port, username=self.username, password=self.password, tls_context=self.tls,
            identifier=self.client_id if lasting else None, clean_session=not lasting, timeout=TIMEOUT,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)], max_inflight_messages=500,
        )  # fmt: skip
        client.pending_calls_threshold = 10_000
        return client


class _Intake:
    """One connection's incoming side, on the paho client within aiomqtt.

    aiomqtt itself acknowledges on arrival, drops what its queue cannot hold, and makes three system calls a message.
    """

    def __init__(self, door: Door, client: aiomqtt.Client) -> None:
        self._door, self._paho = door, client._client
        self._loop = asyncio.get_running_loop()
        self.failed: asyncio.Future[str] = self._loop.create_future()
        self._unacknowledged: deque[list[Any]] = deque()  # MQTT wants acknowledgements in the order of arrival
        self._buffer, self._position = b"", 0
        self._pause: asyncio.Task[None] | None = None
        self._recv = self._paho._sock_recv
        self._paho.manual_ack_set(True)
        self._paho.disable_logger()
        self._paho.on_message = self._on_message

    def start(self) -> None:
        if sock := self._paho.socket():
            self._paho._sock_recv = self._buffered_recv  # type: ignore[method-assign]
            self._loop.add_reader(sock.fileno(), self._read)

    def stop(self) -> None:
        self._unacknowledged.clear()
        if self._pause:
            self._pause.cancel()

    def _buffered_recv(self, bufsize: int) -> bytes:
        if self._position == len(self._buffer):
            self._buffer, self._position = self._recv(CHUNK), 0
        data = self._buffer[self._position : self._position + bufsize]
        self._position += len(data)
        return data

    def _read(self) -> None:
        try:
            self._paho.loop_read()
            # What the socket has given up wakes nobody, so go on to its end; but leave the rest to the next turn.
            buffer = self._buffer
            while self._buffer is buffer and self._position < len(buffer) and self._paho.socket():
                if self._paho._in_packet["command"] or not self._take_whole_messages():
                    self._paho.loop_read()
        except Exception as error:  # paho raises whatever the socket or a callback did
            return self._fail(repr(error))
        if sock := self._paho.socket():
            if self._door.full():
                self._loop.remove_reader(sock.fileno())
                self._pause = self._pause or asyncio.create_task(self._resume())
            elif self._position < len(self._buffer):
                self._loop.call_soon(self._read)
        return None

    def _take_whole_messages(self) -> bool:
        """Short PUBLISH packets (MQTT 3.1.1, 3.3), where paho would cost as much as storing. It has the rest."""
        buffer, first, size = self._buffer, self._position, len(self._buffer)
        while (at := self._position) + 4 < size and buffer[at] & 0xF4 == PUBLISH:
            flags, length, start = buffer[at], buffer[at + 1], at + 2
            if length > 127:
                length, start = length - 128 + (buffer[start] << 7), start + 1
            if length >= 1 << 14 or start + length > size:
                break
            topic_end, end = start + 2 + (buffer[start] << 8 | buffer[start + 1]), start + length
            mid = buffer[topic_end] << 8 | buffer[topic_end + 1] if flags & QOS_1 else 0
            self._position, payload = end, buffer[topic_end + (2 if flags & QOS_1 else 0) : end]
            self._take(buffer[start + 2 : topic_end].decode(), payload, mid, flags & RETAIN)
        return self._position > first

    async def _resume(self) -> None:
        await self._door.room()
        self._pause = None
        self.start()
        self._read()

    def _on_message(self, _: Any, __: Any, message: Any) -> None:
        self._take(message.topic, message.payload, message.mid if message.qos else 0, message.retain)

    def _take(self, topic: str, payload: bytes, mid: int, retained: int) -> None:
        done: Callable[[bool], None] = self._ignore
        if mid:
            self._unacknowledged.append(slot := [mid, False])
            done = lambda on_disk: self._settle(slot, on_disk)  # noqa: E731
        if retained:  # a replay for a new subscriber, not a new reading
            return done(True)
        device = None
        try:
            sender, suffix = sender_and_suffix(topic)
            device = self._door.mqtt_device(sender)
            self._door.submit(device, payload, format_of(suffix, device), done, False)
        except RefusedError as error:
            self._door.refused(f"MQTT on {topic[:100]}", error)
            if device:
                self._paho.publish(errors_topic(device.id), error_body(error))
            done(True)
        return None

    def _ignore(self, on_disk: bool) -> None:
        return None

    def _settle(self, slot: list[Any], on_disk: bool) -> None:
        if not on_disk:  # the broker sends it again on the next connection
            return self._fail(NOT_STORED)
        slot[1], waiting = True, self._unacknowledged
        while waiting and waiting[0][1]:
            self._paho.ack(waiting.popleft()[0], 1)
        return None

    def _fail(self, why: str) -> None:
        if not self.failed.done():
            self.failed.set_result(why)


class Link:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._client: aiomqtt.Client | None = None
        self.session = 0

    async def run(self, door: Door, report: Callable[[str | None], None]) -> None:
        """Stay connected. `report` hears of each problem, and of its end."""
        while True:
            client = self._login.client(lasting=True)
            intake = _Intake(door, client)
            try:
                async with client:
                    intake.start()
                    (granted,) = await client.subscribe(READINGS, qos=1)
                    if granted != 1:
                        raise aiomqtt.MqttError(f"it does not grant {READINGS} with QoS 1")
                    self._client, self.session = client, self.session + 1
                    report(None)
                    endings: list[asyncio.Future[Any]] = [intake.failed, client._disconnected]
                    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
                    raise aiomqtt.MqttError(intake.failed.result() if intake.failed.done() else "it hung up")
            except aiomqtt.MqttError as error:
                report(f"no readings from the MQTT broker at {self._login.host}:{self._login.port}: {error}")
            finally:
                self._client = None
                intake.stop()
                if client._disconnected.done() and not client._disconnected.cancelled():
                    client._disconnected.exception()  # or asyncio prints it as never retrieved
            await asyncio.sleep(RECONNECT_AFTER)

    async def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        try:
            if not self._client:
                raise aiomqtt.MqttError("not connected")
            await self._client.publish(topic, payload, qos=1, retain=retain)
        except aiomqtt.MqttError as error:
            raise ConnectionError(f"the MQTT broker: {error}") from None

    async def connect_to_publish(self, stack: contextlib.AsyncExitStack) -> None:
        """For when `run` is not running."""
        try:
            self._client = await stack.enter_async_context(self._login.client(lasting=False))
        except aiomqtt.MqttError as error:
            raise ConnectionError(f"the MQTT broker: {error}") from None
