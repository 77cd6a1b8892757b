"""The API's application and its listener."""

import asyncio
import contextlib
import importlib
import json
import pkgutil
import socket
from collections.abc import AsyncIterator, Iterator
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec import Struct
from starlette.exceptions import HTTPException as RoutingError

from netreeve.app.operations import Operations
from netreeve.app.places import ENDPOINT_FILE, host_and_port
from netreeve.links.http import LimitedHttp
from netreeve.model.errors import InputError
from netreeve.store.files import replacing
from netreeve.web import routes
from netreeve.web.access import COOKIE, SESSION_SECONDS, Access, Guard, built_in_users
from netreeve.web.schemas import Problem, document
from netreeve.web.typed import allowed_methods, body_of, documented, reply


class SignIn(Struct):
    token: str


class SignedIn(Struct):
    name: str
    role: str


class Health(Struct):
    ok: bool


def application(operations: Operations, access: Access) -> FastAPI:
    app = FastAPI(title="netreeve", version=version("netreeve"), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.operations, app.state.access = operations, access

    @app.get("/health", **documented(Health, statuses=(200, 503)))
    async def health() -> Response:
        """Whether detection answers. It needs no credential, and so says no more."""
        try:
            await asyncio.wait_for(operations.daemon.floods.flow_status(), 5)
        except TimeoutError:
            return reply(Health(False), 503)
        return reply(Health(True))

    @app.post("/api/sign-in", **documented(SignedIn, SignIn))
    async def sign_in(request: Request) -> Response:
        """Exchange a token for a session cookie."""
        if not (user := access.user_with((await body_of(request, SignIn)).token)):
            raise HTTPException(401, "that token is not known")
        response, secure = reply(SignedIn(user.name, user.role)), request.url.scheme == "https"
        response.set_cookie(
            COOKIE, access.open_session(user), SESSION_SECONDS, secure=secure, httponly=True, samesite="strict"
        )
        return response

    @app.post("/api/sign-out", **documented(Health))
    async def sign_out(request: Request) -> Response:
        """End the session."""
        access.close_session(request)
        return reply(Health(True))

    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(importlib.import_module(f"{routes.__name__}.{module.name}").router)
    for kind in (InputError, RequestValidationError, RoutingError):
        app.add_exception_handler(kind, _problem)
    app.openapi = lambda: document(app)  # type: ignore[method-assign]
    return app


async def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, RoutingError):
        response = reply(Problem(error.detail), error.status_code)
        if error.status_code == 405:
            response.headers["Allow"] = allowed_methods(request)
        return response
    if isinstance(error, RequestValidationError):
        return reply(Problem("; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())), 400)
    return reply(Problem(str(error)), 400)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the daemon's

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second."""
        await self.stopping.wait()

    stopping: asyncio.Event


@contextlib.asynccontextmanager
async def serving(operations: Operations) -> AsyncIterator[str]:
    """Serve the API, and yield its address, which the commands also find in the state folder."""
    daemon = operations.daemon
    settings, built_in = daemon.settings.api, built_in_users(daemon.state)
    access = Access(lambda: [*built_in, *daemon.settings.api.user])
    host, port = host_and_port(settings.listen)
    config = uvicorn.Config(
        Guard(application(operations, access), access), lifespan="off", ws="none", log_level="error", access_log=False,
        server_header=False, date_header=False, proxy_headers=False, limit_concurrency=256, timeout_graceful_shutdown=1,
        ssl_certfile=settings.tls_certificate, ssl_keyfile=settings.tls_key, http=LimitedHttp,
    )  # fmt: skip
    try:
        config.load()
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot serve the API on {settings.listen}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    reachable = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    url = f"http{'s' * config.is_ssl}://{reachable}:{listener.getsockname()[1]}"
    with replacing(daemon.state / ENDPOINT_FILE) as out:
        out.write(json.dumps({"url": url, "certificate": settings.tls_certificate}).encode())
    server = _Server(config)
    server.stopping = asyncio.Event()
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield url
    finally:
        (daemon.state / ENDPOINT_FILE).unlink(missing_ok=True)
        daemon.emit("stopping", {})
        server.stopping.set()
        await task
