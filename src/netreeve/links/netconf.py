"""A NETCONF session over SSH, with the host key verified. ncclient blocks, so each session has a thread."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from netreeve.model.routers import Router, RouterError, secret

TIMEOUT, CONFIRM_WITHIN = 15, 60
Element = Any  # of lxml


class Session:
    def __init__(self, router: Router) -> None:
        self._router, self._thread = router, ThreadPoolExecutor(1, f"netconf {router.name}")
        self._manager: Any = None

    async def _call(self, function: Callable[[], Any]) -> Any:
        from ncclient import NCClientError
        from ncclient.transport.errors import SSHUnknownHostError
        from paramiko import SSHException

        try:
            return await asyncio.wrap_future(self._thread.submit(function))
        except SSHUnknownHostError:
            raise RouterError("its SSH host key is neither `host_key` nor in ~/.ssh/known_hosts") from None
        except (NCClientError, SSHException, OSError, EOFError, ValueError) as error:
            raise RouterError(" ".join(str(error).split())[:300] or type(error).__name__) from None

    def _connect(self) -> None:
        from ncclient import manager

        router, (host, port) = self._router, self._router.endpoint
        self._manager = manager.connect_ssh(
            host=host, port=port, username=router.username, password=secret(router.password_file),
            key_filename=router.key_file and str(Path(router.key_file).expanduser()), hostkey_verify=True,
            hostkey_b64=router.host_key and max(router.host_key.split(), key=len), allow_agent=False,
            look_for_keys=False, timeout=TIMEOUT, manager_params={"timeout": TIMEOUT},
        )  # fmt: skip

    def _close(self) -> None:
        if self._manager:
            with contextlib.suppress(Exception):  # it may be gone already
                self._manager.close_session()
            self._manager._session.close()

    async def get(self, *subtrees: str) -> Element:
        """The <data> that matches these filters."""
        return await self._call(lambda: self._manager.get(filter=list(subtrees)).data_ele)

    async def running(self, subtree: str) -> Element:
        return await self._call(lambda: self._manager.get_config("running", filter=[subtree]).data_ele)

    async def commit_confirmed(self, config: str) -> None:
        """Commit on trial, and confirm only if the router can still be reached afresh.

        Otherwise the router undoes the change when this session ends, or after a minute (RFC 6241, 8.4).
        """
        remote = self._manager
        if ":confirmed-commit" not in remote.server_capabilities:
            raise RouterError("it does not offer confirmed commit, so its configuration is left alone")
        await self._call(lambda: remote.lock("candidate"))  # refused while it holds anybody else's edits
        await self._call(lambda: remote.edit_config(config, target="candidate", default_operation="none"))
        await self._call(lambda: remote.commit(confirmed=True, timeout=str(CONFIRM_WITHIN)))
        async with connected(self._router):
            await self._call(remote.commit)
        await self._call(lambda: remote.unlock("candidate"))


@contextlib.asynccontextmanager
async def connected(router: Router) -> AsyncIterator[Session]:
    session = Session(router)
    try:
        await session._call(session._connect)
        yield session
    finally:
        closed = session._thread.submit(session._close)
        session._thread.shutdown(wait=False)
        await asyncio.wait([asyncio.wrap_future(closed)], timeout=2)
