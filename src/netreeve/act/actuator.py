"""The one interface that every actuator has."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from netreeve.model.changes import Change
from netreeve.model.proposal import Lease

Ending = Literal["native", "watchdog", "never"]


class ActuatorError(Exception):
    """The outside did not follow. The message holds no secret."""


class Outcome(NamedTuple):
    in_force: Mapping[str, int | None]  # by proposal id: the packets dropped so far, if it counts them
    problem: str | None = None


class Ledger(Protocol):
    """An actuator's durable notes: how to undo what would outlive the controller. Write one before acting."""

    def read(self) -> dict[str, bytes]: ...
    def write(self, key: str, inverse: bytes) -> None: ...
    def erase(self, key: str) -> None: ...


class Actuator(Protocol):
    name: str
    ending: Ending  # how its changes end if the controller dies

    def handles(self, change: Change) -> bool:
        """Whether it can make this change, and keep every exemption."""

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        """Make the outside hold these and nothing else of ours.

        It is called at start, on every difference, and every second while there are leases or a problem.
        """

    async def close(self) -> None:
        """Let go of processes and connections."""


async def run(command: Sequence[str], text: str, timeout: float) -> str:
    """Run a program with `text` as its input. Past the timeout, it and its children are killed."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0)
    except OSError as error:
        raise ActuatorError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        async with asyncio.timeout(timeout):
            output, errors = await process.communicate(text.encode())
    except BaseException as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if isinstance(error, TimeoutError):
            raise ActuatorError(f"{command[0]} did not finish in {timeout:g} s") from None
        raise
    if process.returncode:
        raise ActuatorError(
            f"{command[0]} failed ({process.returncode}): {errors.decode(errors='replace').strip()[:300]}"
        )
    return output.decode(errors="replace")
