"""One run of ExaBGP: start it, send it commands, and follow its sessions."""

import asyncio
import contextlib
import getpass
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from netreeve.act.actuator import ActuatorError
from netreeve.act.bgp import child
from netreeve.act.bgp.settings import BgpSettings, exabgp_configuration

START_WITHIN, ANSWER_WITHIN = 30.0, 10.0


class Speaker:
    def __init__(self, settings: BgpSettings, folder: Path, patience: float, restart_time: int) -> None:
        self._settings, self._folder, self._patience = settings, folder.absolute(), patience
        self._restart_time = restart_time
        self.up: set[str] = set()
        self.fresh: set[str] = set()  # peers that have not been told yet that our routes are complete
        self.alive = False
        self._answers: asyncio.Queue[bool] = asyncio.Queue()
        self._process: asyncio.subprocess.Process | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        # ExaBGP will not run a symbolic link, which a virtual environment's Python is.
        relay = f'/usr/bin/env "{sys.executable}" -I "{child.__file__}"'
        with os.fdopen(
            os.open(self._folder / child.CONFIGURATION, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w"
        ) as out:
            out.write(exabgp_configuration(self._settings, relay, self._restart_time))
        connected = asyncio.get_running_loop().create_future()
        folder = os.open(self._folder, os.O_PATH)  # a socket's path may have only 107 bytes
        try:
            server = await asyncio.start_unix_server(
                lambda *ends: None if connected.done() else connected.set_result(ends),
                f"/proc/self/fd/{folder}/{child.SOCKET}",
            )
        finally:
            os.close(folder)
        try:
            await self._launch()
            async with asyncio.timeout(START_WITHIN):
                while not (await asyncio.wait([connected], timeout=0.2))[0]:
                    if self._process and self._process.returncode is not None:
                        raise TimeoutError
        except TimeoutError:
            raise ActuatorError(f"ExaBGP did not start; see {self._folder / 'exabgp.log'}") from None
        finally:
            server.close()
        reader, self._writer = connected.result()
        self.alive = True
        self._tasks = [asyncio.create_task(self._listen(reader)), asyncio.create_task(self._beat(self._writer))]

    async def _launch(self) -> None:
        environment = os.environ | {
            "exabgp_api_cli": "false", "exabgp_api_respawn": "false", "exabgp_tcp_bind": "",
            "exabgp_log_level": "WARNING",
            "exabgp_daemon_drop": "false", "exabgp_daemon_user": getpass.getuser(), "exabgp_log_parser": "false",
            "NETREEVE_BGP": str(self._folder), "NETREEVE_PATIENCE": str(self._patience),
        }  # fmt: skip
        with (self._folder / "exabgp.log").open("wb") as log:
            self._process = await asyncio.create_subprocess_exec(
                sys.executable, "-I", child.__file__, str(os.getpid()), cwd=self._folder, env=environment,
                stdin=asyncio.subprocess.DEVNULL, stdout=log, stderr=log, process_group=0,
            )  # fmt: skip

    async def _beat(self, writer: asyncio.StreamWriter) -> None:
        while self.alive:
            writer.write(b"\0")
            await asyncio.sleep(min(self._patience / 4, 5))

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(OSError, ValueError):
            async for line in reader:
                if line.strip() in (b"done", b"error"):
                    self._answers.put_nowait(line.strip() == b"done")
                elif line.startswith(b"{") and (message := json.loads(line)).get("type") == "state":
                    neighbor = message["neighbor"]
                    for peers in (self.up, self.fresh):
                        (peers.add if neighbor["state"] == "up" else peers.discard)(neighbor["address"]["peer"])
        self.alive = False
        self._kill()  # without its relay, ExaBGP would keep routes that nobody can withdraw

    async def send(self, commands: Sequence[str]) -> list[bool]:
        """Whether ExaBGP took each command."""
        assert self._writer
        self._writer.write("".join(f"{command}\n" for command in commands).encode())
        try:
            return [await asyncio.wait_for(self._answers.get(), ANSWER_WITHIN) for _ in commands]
        except (TimeoutError, asyncio.CancelledError) as error:  # later answers would be taken for other commands'
            self.alive = False
            self._kill()
            if isinstance(error, TimeoutError):
                raise ActuatorError("ExaBGP stopped answering, and is being restarted") from None
            raise

    def _kill(self) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()

    async def stop(self) -> None:
        self.alive = False
        for task in self._tasks:
            task.cancel()
        self._kill()
        if self._writer:
            self._writer.close()
        if self._process:
            await self._process.wait()
