"""A connection to any one of the servers, replaced within two seconds when that one falls silent."""

import asyncio
import contextlib
import itertools
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

from netreeve.links.nats.settings import ClusterSettings
from netreeve.model.errors import UnreachableError

TIMEOUT, PING_EVERY, ALERT_AFTER = 1.0, 0.5, 5.0
REPLAY_SECONDS, REPLAY_BATCHES, REPLAY_BYTES = 12, 256, 256 << 20
NO_MESSAGE, NAME_IN_USE, CONFLICTS = 10037, 10058, (10071, 10164)  # JetStream's error codes
Handler = Callable[[Msg], Awaitable[None]]


# Python 3.11 warns of this whenever a connection ends that began in clear and was then upgraded, as NATS's are.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))


class ConflictError(Exception):
    """Somebody else has written since we last looked."""


@contextlib.contextmanager
def _cancellable() -> Iterator[None]:
    """nats-py waits with `wait_for`, which in Python 3.11 swallows a cancellation that comes along with the answer."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


class Bus:
    def __init__(self, settings: ClusterSettings, member: str, alert: Callable[[str, str | None], None]) -> None:
        self.settings, self.name, self.member, self._alert = settings, settings.name, member, alert
        self._tls = settings.tls()
        self._client: Client | None = None
        self._handlers: dict[str, Handler] = {}
        self._subscriptions: dict[str, Callable[[], Awaitable[None]]] = {}
        self._cause = ""

    async def run(self) -> None:
        """nats-py's own reconnection first closes the old socket, which can take 30 s once a host is cut off."""
        servers, since = random.sample(self.settings.servers, len(self.settings.servers)), time.monotonic()
        for server in itertools.cycle(servers):
            client, self._cause = Client(), ""
            try:
                async with asyncio.timeout(2):
                    with _cancellable():
                        await self._connect(client, server)
                self._alert("cluster:connection", None)
                await self._serve(client)
                since = time.monotonic()
            except (nats.errors.Error, OSError) as error:
                if (
                    "Authoriz" in (cause := self._cause or str(error) or "no answer")
                    or time.monotonic() - since > ALERT_AFTER
                ):
                    if server == servers[0]:
                        self._alert("cluster:connection", f"cannot join NATS at {server}, or any other: {cause}")
                await asyncio.sleep(0.1)
            finally:
                self._client = None
                with contextlib.suppress(Exception):
                    async with asyncio.timeout(0.1):
                        await client.close()

    async def _connect(self, client: Client, server: str) -> None:
        async def note(error: Exception) -> None:
            self._cause = str(error)

        await client.connect(
            f"{'tls' if self._tls else 'nats'}://{server}", error_cb=note, name=self.member, allow_reconnect=False,
            user=self.settings.user, password=self.settings.password, tls=self._tls, flush_timeout=TIMEOUT,
            max_reconnect_attempts=1, reconnect_time_wait=0,  # or it would try this one server for two minutes
            connect_timeout=1, ping_interval=PING_EVERY, max_outstanding_pings=2,  # type: ignore[arg-type]
        )  # fmt: skip
        self._client, self._subscriptions = client, {}
        for subject in list(self._handlers):
            await self._subscribe(subject)

    async def _serve(self, client: Client) -> None:
        preparing = asyncio.create_task(self._prepare())
        try:
            while client.is_connected:
                await asyncio.sleep(0.1)
        finally:
            preparing.cancel()

    async def _prepare(self) -> None:
        """Make the streams, unless they are there."""
        name, started = self.name, time.monotonic()
        replicas = self.settings.replicas or (3 if len(self.settings.servers) >= 3 else 1)
        replay = api.StreamConfig(
            name=f"{name}-flows", subjects=[f"{name}.flows.*"], storage=api.StorageType.MEMORY, max_age=REPLAY_SECONDS,
            max_msgs_per_subject=REPLAY_BATCHES, max_bytes=REPLAY_BYTES, duplicate_window=1,
        )  # fmt: skip
        makers: dict[str, Callable[[JetStreamContext], Awaitable[object]]] = {
            f"$KV.{name}-leases.>": lambda js: js.create_key_value(bucket=f"{name}-leases", replicas=replicas),
            f"{name}.log.>": lambda js: js.add_stream(
                name=f"{name}-log", subjects=[f"{name}.log.>"], num_replicas=replicas
            ),
            f"{name}.flows.*": lambda js: js.add_stream(replay),
        }
        for subjects, make in makers.items():
            while True:
                try:
                    with self.jetstream(NAME_IN_USE) as js:
                        try:  # making it again would get no answer while its one server is down
                            await js.find_stream_name_by_subject(subjects)
                        except NotFoundError:
                            await make(js)
                    break
                except UnreachableError as error:
                    if time.monotonic() - started > 3 * ALERT_AFTER:
                        self._alert(
                            "cluster:streams", f"cannot make the streams; is JetStream on, with a quorum? {error}"
                        )
                    await asyncio.sleep(0.5)
        self._alert("cluster:streams", None)

    @property
    def is_connected(self) -> bool:
        return bool(self._client and self._client.is_connected)

    @contextlib.contextmanager
    def _connected(self, harmless: int = 0) -> Iterator[Client]:
        if not self._client or not self._client.is_connected:
            raise UnreachableError("NATS cannot be reached")
        try:
            with _cancellable():
                yield self._client
        except (nats.errors.Error, OSError) as error:
            code = error.err_code if isinstance(error, APIError) else None
            if code in CONFLICTS:
                raise ConflictError from None
            if code != harmless:
                cause = error.description if isinstance(error, APIError) else None
                raise UnreachableError(f"NATS: {cause or 'no answer'}") from None

    @contextlib.contextmanager
    def jetstream(self, harmless: int = 0) -> Iterator[JetStreamContext]:
        """The error with the code `harmless` only ends the block."""
        with self._connected(harmless) as client:
            yield client.jetstream(timeout=TIMEOUT)

    async def publish(self, subject: str, data: bytes) -> bool:
        """At most once. False if it could not even be sent."""
        try:
            with self._connected() as client:
                await client.publish(f"{self.name}.{subject}", data)
        except UnreachableError:
            return False
        return True

    async def request(self, subject: str, data: bytes) -> bytes:
        with self._connected() as client:
            return (await client.request(f"{self.name}.{subject}", data, TIMEOUT)).data

    async def _subscribe(self, subject: str) -> None:
        if not (handler := self._handlers.get(subject)):  # its block ended during a reconnection
            return
        with contextlib.suppress(UnreachableError), self._connected() as client:
            subscription = await client.subscribe(f"{self.name}.{subject}", cb=handler)
            self._subscriptions[subject] = subscription.unsubscribe
            if self._handlers.get(subject) is not handler:
                await subscription.unsubscribe()

    @contextlib.asynccontextmanager
    async def subscribed(self, subject: str, handler: Handler) -> AsyncIterator[None]:
        """Across reconnections."""

        async def guarded(message: Msg) -> None:
            try:
                await handler(message)
            except ValueError as error:
                self._alert(
                    "cluster:message", f"cannot read a message on {message.subject}; do versions differ? {error}"
                )

        self._handlers[subject] = guarded
        await self._subscribe(subject)
        try:
            yield
        finally:
            del self._handlers[subject]
            if unsubscribe := self._subscriptions.pop(subject, None):
                with contextlib.suppress(nats.errors.Error, OSError):
                    await unsubscribe()

    async def read(self, stream: str, subject: str, first: int | None = None) -> api.RawStreamMsg | None:
        """A subject's first message from a sequence number on, or else its last. The stream's leader answers."""
        with self.jetstream(NO_MESSAGE) as js:
            return await js.get_msg(stream, first, subject, next=first is not None)
        return None

    async def write(self, subject: str, data: bytes, after: int) -> int:
        """Compare and set: it raises ConflictError unless the subject's last message has this sequence number."""
        with self.jetstream() as js:
            return (
                await js.publish(subject, data, headers={api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE: str(after)})
            ).seq
