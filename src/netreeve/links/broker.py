"""An embedded MQTT broker for a first try. It passes nothing between its clients.

amqtt as it comes acknowledges before anything is stored, lets a stranger end another's session, and hands a new client
the retained messages of everyone's subscriptions. The overrides here prevent each.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from typing import Any

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.contexts import Action
from amqtt.errors import AMQTTError
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler

from netreeve.links import topics
from netreeve.links.devices import Door, address_text, bound, stored
from netreeve.model.devices import MAX_PAYLOAD, RefusedError

MAX_PACKET, CONNECT_SECONDS, MOST_CONNECTIONS, MOST_UNSTORED = 2 * MAX_PAYLOAD, 10, 5000, 256
# How a CONNECT of MQTT 5 goes on after a fixed header of up to 5 bytes, and the answer (MQTT 3.1.1, 3.1.2.2).
VERSION_5, WRONG_VERSION = b"\0\4MQTT\5", b"\x20\2\0\1"


class _Reader(StreamReaderAdapter):  # type: ignore[misc]
    def __init__(self, door: Door, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader)
        self._door, self._writer = door, writer
        self.room = asyncio.Semaphore(MOST_UNSTORED)
        self._opening = b""

    async def read(self, n: int = -1) -> bytes:
        if n > MAX_PACKET:  # MQTT 3.1.1 has no way to refuse a packet unread but to hang up
            self._door.refused("MQTT", RefusedError("too-large", f"a payload may have {MAX_PAYLOAD} bytes"))
            self._writer.transport.abort()
            raise asyncio.IncompleteReadError(b"", n)
        await self._door.room()
        async with self.room:
            pass
        data = bytes(await super().read(n))
        if len(self._opening) < 5 + len(VERSION_5):
            self._opening += data
            if self._opening.endswith(VERSION_5):  # amqtt would misread the rest, and wait for more
                self._door.refused("MQTT", RefusedError("format", "the embedded broker speaks MQTT 3.1.1, not 5"))
                self._writer.write(WRONG_VERSION)
                raise asyncio.IncompleteReadError(b"", n)
        return data


class Embedded(Broker):  # type: ignore[misc]
    """A device signs in with its id and token, and a tenant with its name and token."""

    def __init__(self, door: Door) -> None:
        for name in ("amqtt", "transitions"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        super().__init__({"listeners": {"default": {"type": "external", "max_connections": -1}}, "plugins": {}})
        self._door, self.session = door, 1

    async def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        if retain:
            await self.retain_message(None, topic, payload, 1)
        await self.internal_message_broadcast(topic, payload)

    def _own_topics(self, session: Any) -> str | None:
        token = (session.password or "").encode()
        if (device := self._door.device_with(token)) and device.id == session.username:
            return f"{topics.ROOT}/{device.id}/"
        tenant = self._door.tenant_with(token)
        return f"{topics.TENANTS}/{tenant}/" if tenant and tenant == session.username else None

    async def _initialize_client_session(self, reader: Any, writer: Any, address: str, port: int) -> tuple[Any, Any]:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                handler, session = await BrokerProtocolHandler.init_from_connect(reader, writer, self.plugins_manager)
        except Exception as error:  # whatever a malformed packet makes its parser raise
            raise AMQTTError(error) from None
        if not (own := self._own_topics(session)):
            why = "sign in with a device's id and its token from `netreeve devices add`"
            self._door.refused(f"MQTT from {address}", RefusedError("unknown", why))
            handler.attach(session, reader, writer)
            await handler.mqtt_connack_authorize(False)
            raise AMQTTError(why)
        session.client_id, session.parent = f"{own}{address}:{port}", 0
        session.clean_session, session.will_flag, session.remote_address = True, False, address
        acknowledge = handler.handle_publish

        async def store_first(packet: Any) -> None:
            async with reader.room:
                if await self._take(session, packet):
                    await acknowledge(packet)
                else:
                    await writer.close()

        handler.handle_publish = store_first
        return handler, session

    async def _take(self, session: Any, packet: Any) -> bool:
        """Whether to acknowledge. A bad payload is, or its sender would repeat it for ever."""
        device = self._door.device_with((session.password or "").encode())
        try:
            sender, suffix = topics.sender_and_suffix(packet.topic_name)
            if not device or sender != device.id:
                raise RefusedError("unknown", "a device may publish only under its own id")
            self._door.addresses[device.id] = session.remote_address
            await stored(self._door, device, bytes(packet.data or b""), topics.format_of(suffix, device), False)
        except RefusedError as error:
            self._door.refused(f"MQTT from {session.username}", error)
            if device:
                await self.publish(topics.errors_topic(device.id), topics.error_body(error))
            return error.cause not in ("unknown", "overloaded")
        return True

    async def _authenticate(self, session: Any, _: Any) -> bool:
        return bool(self._own_topics(session))

    async def _topic_filtering(self, session: Any, topic: str, action: Any) -> bool:
        own = self._own_topics(session)
        return action != Action.PUBLISH and own is not None and topic.startswith(own)

    async def _publish_retained_messages_for_subscription(self, subscription: tuple[str, int], session: Any) -> None:
        if any(subscriber is session for subscriber, _ in self.subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)

    async def _handle_client_session(self, reader: Any, writer: Any, session: Any, *others: Any) -> None:
        try:
            await super()._handle_client_session(reader, writer, session, *others)
        finally:
            await self._delete_session(session.client_id)


@contextlib.asynccontextmanager
async def serving(broker: Embedded, door: Door, host: str, port: int, tls: ssl.SSLContext | None) -> AsyncIterator[str]:
    writers: set[asyncio.StreamWriter] = set()

    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(writers) >= MOST_CONNECTIONS:  # amqtt applies no limit to an external listener
            door.refused("MQTT", RefusedError("overloaded", f"the embedded broker takes {MOST_CONNECTIONS} clients"))
            writer.transport.abort()
            return
        writers.add(writer)
        try:
            with contextlib.suppress(asyncio.CancelledError, ConnectionError):
                await broker.external_connected(_Reader(door, reader, writer), StreamWriterAdapter(writer), "default")
        finally:
            writers.discard(writer)
            writer.close()

    listener = bound(host, port, socket.SOCK_STREAM, "MQTT (set services.mqtt.broker to use your own)")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    await broker.start()
    server = await asyncio.start_server(connected, sock=listener, ssl=tls)
    try:
        yield f"mqtt{'s' * bool(tls)}://{address_text(host, listener.getsockname()[1])}"
    finally:
        server.close()
        for writer in list(writers):
            writer.transport.abort()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 2)
