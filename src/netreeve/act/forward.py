"""Passes a tenant's readings on, at least once and in order. It follows the history, so an outage loses none."""

import asyncio
import http.client
import urllib.request
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from netreeve.links.topics import TENANTS, Publisher

Rows = Sequence[tuple[str, str, bytes]]  # service, device and reading
Deliver = Callable[[Rows], Awaitable[None]]
TIMEOUT, MOST_BYTES = 10.0, 1 << 20


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        return None  # urllib would follow with a GET, and call the readings delivered


def to_webhook(url: str, token: str | None) -> Deliver:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirects)
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def post(bodies: list[bytes]) -> None:
        request = urllib.request.Request(url, b'{"readings":[%b]}' % b",".join(bodies), headers)
        try:
            opener.open(request, timeout=TIMEOUT).close()
        except (http.client.HTTPException, ValueError) as error:  # their messages may quote the address or the token
            raise ConnectionError(type(error).__name__) from None

    async def deliver(rows: Rows) -> None:
        bodies, size = [], 0
        for number, (_, _, body) in enumerate(rows, 1):
            bodies.append(body)
            size += len(body)
            if size >= MOST_BYTES or number == len(rows):
                await asyncio.to_thread(post, bodies)
                bodies, size = [], 0

    return deliver


def to_mqtt(publisher: Publisher, tenant: str) -> Deliver:
    async def deliver(rows: Rows) -> None:
        sent = (publisher.publish(f"{TENANTS}/{tenant}/{service}/{device}", body) for service, device, body in rows)
        await asyncio.gather(*sent)

    return deliver
