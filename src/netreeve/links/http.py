"""uvicorn limits neither the size of a request's head nor the time that a request may take to arrive."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD, REQUEST_SECONDS = 16 << 10, 30


class LimitedHttp(HttpToolsProtocol):
    _head_bytes: int | None = 0  # None within a body
    _deadline: asyncio.TimerHandle | None = None
    _is_arriving = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._is_arriving = True
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._is_arriving and not self.transport.is_closing():
            self._start_clock()
            if self._head_bytes and self._head_bytes > MAX_HEAD:
                self.send_400_response("The request's head is too large.")

    def on_message_begin(self) -> None:
        self._is_arriving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        # The count so far may include some of the body.
        if (self._head_bytes or MAX_HEAD) >= MAX_HEAD:
            if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > MAX_HEAD:
                raise ValueError  # uvicorn answers 400
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes, self._is_arriving = 0, False
        self._stop_clock()
        super().on_message_complete()

    def _start_clock(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(REQUEST_SECONDS, self.transport.abort)

    def _stop_clock(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
