"""Who is calling. Every path but the health check and signing in needs a token, or a session opened with one."""

import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from netreeve.app.places import token_file
from netreeve.app.settings import User
from netreeve.store.files import replacing

OPEN = {("GET", "/health"), ("GET", "/sign-in"), ("POST", "/api/sign-in")}
HARMLESS = {"/api/sign-out", "/api/routing/whatif", "/api/routing/route", "/api/routing/balance"}  # posted questions
COOKIE, SESSION_SECONDS, MOST_SESSIONS = "netreeve_session", 12 * 3600, 1000


def built_in_users(state: Path) -> list[User]:
    """An operator and a viewer, whose tokens are made on the first run and kept in the state folder."""
    users = []
    for role in ("operator", "viewer"):
        path = token_file(state, role)
        if not path.exists() or len(path.read_text().strip()) < 24:
            with replacing(path) as out:
                out.write(f"{secrets.token_urlsafe(32)}\n".encode())
        users.append(User(role, path.read_text().strip(), role))
    return users


class Access:
    def __init__(self, users: Callable[[], Sequence[User]]) -> None:
        self._users = users
        self._sessions: dict[str, tuple[str, float]] = {}

    def user_with(self, token: str) -> User | None:
        offered = token.encode(errors="replace")
        return next((user for user in self._users() if secrets.compare_digest(user.token.encode(), offered)), None)

    def open_session(self, user: User) -> str:
        if len(self._sessions) >= MOST_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        session = secrets.token_urlsafe(32)
        self._sessions[session] = user.token, time.monotonic() + SESSION_SECONDS
        return session

    def close_session(self, request: Request) -> None:
        self._sessions.pop(request.cookies.get(COOKIE, ""), None)

    def caller(self, request: Request) -> User | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.user_with(token.strip())
        token, until = self._sessions.get(request.cookies.get(COOKIE, ""), ("", 0.0))
        return self.user_with(token) if time.monotonic() < until else None


class Guard:
    """Stands before all routing, so that no route can forget it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request, refusal = Request(scope), None
        reading, origin = request.method in ("GET", "HEAD"), request.headers.get("origin")
        if not reading and origin is not None and _host_of(origin) != request.headers.get("host"):
            refusal = 403, "requests from another origin change nothing"
        elif (request.method, scope["path"]) not in OPEN:
            user = scope["user"] = self._access.caller(request)
            if user is None:
                refusal = 401, "sign in, or send Authorization: Bearer TOKEN"
            elif not reading and user.role != "operator" and scope["path"] not in HARMLESS:
                refusal = 403, "this needs the operator role"
        if refusal and reading and scope["path"] == "/":
            await RedirectResponse("/sign-in")(scope, receive, send)
        elif refusal:
            await JSONResponse({"error": refusal[1]}, refusal[0], {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def _host_of(origin: str) -> str | None:
    try:
        return urlsplit(origin).netloc
    except ValueError:
        return None
