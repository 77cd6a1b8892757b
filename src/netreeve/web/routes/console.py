"""The console's files, and the events that keep it live."""

import asyncio
import base64
import hashlib
import re
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from netreeve.app.announcer import Event
from netreeve.web.typed import Ops

router = APIRouter()
FOLDER = Path(__file__).parent.parent / "console"
FILES = {path.relative_to(FOLDER).as_posix(): path for path in FOLDER.rglob("*") if path.suffix in (".js", ".css")}
BACKLOG, KEEP_ALIVE = 256, 15.0


def _page(name: str) -> Response:
    """Only our own scripts run, and no other site may frame the page."""
    text = (FOLDER / name).read_text()
    inline = (
        base64.b64encode(hashlib.sha256(s.encode()).digest()) for s in re.findall(r"(?s)<script>(.*?)</script>", text)
    )
    scripts = " ".join(f"'sha256-{digest.decode()}'" for digest in inline)
    policy = f"default-src 'self'; script-src 'self' {scripts}; style-src 'self' 'unsafe-inline'; img-src data:; "
    headers = {
        "Content-Security-Policy": policy + "frame-ancestors 'none'; base-uri 'none'",
        "Cache-Control": "no-store",
    }
    return Response(text, headers=headers, media_type="text/html")


@router.get("/", include_in_schema=False)
async def index() -> Response:
    return _page("index.html")


@router.get("/sign-in", include_in_schema=False)
async def sign_in_page() -> Response:
    return _page("sign-in.html")


@router.get("/console/{name:path}", include_in_schema=False)
async def asset(name: str) -> Response:
    if name not in FILES:
        raise HTTPException(404, "no such file")
    return FileResponse(FILES[name], headers={"Cache-Control": "no-cache"})


@router.get("/api/events", response_class=StreamingResponse)
async def events(ops: Ops, request: Request) -> Response:
    """The events of `netreeve run --json`, as server-sent events. A reader that falls behind misses some."""
    waiting: asyncio.Queue[Event] = asyncio.Queue(BACKLOG)
    subscribers, state = ops.daemon.announcer.subscribers, request.app.state

    def offer(event: Event) -> None:
        if not waiting.full():
            waiting.put_nowait(event)

    async def stream() -> AsyncIterator[bytes]:
        subscribers.append(offer)
        try:
            yield b": open\n\n"
            while state.access.caller(request):  # a session may end, or a user be removed
                try:
                    event = await asyncio.wait_for(waiting.get(), KEEP_ALIVE)
                except TimeoutError:
                    yield b": alive\n\n"
                    continue
                if event["event"] == "stopping":
                    return
                yield b"data: " + msgspec.json.encode(event) + b"\n\n"
        finally:
            subscribers.remove(offer)

    return StreamingResponse(stream(), headers={"Cache-Control": "no-store"}, media_type="text/event-stream")
