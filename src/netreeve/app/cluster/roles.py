"""Runs one role of a cluster as a process."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from netreeve.app.announcer import Event
from netreeve.app.cluster.collector import Collector
from netreeve.app.cluster.controller import Controller, Serving
from netreeve.app.cluster.detector import Detector
from netreeve.app.cluster.member import Member, first_of
from netreeve.app.places import ENDPOINT_FILE, Role
from netreeve.app.settings import Settings
from netreeve.model.errors import InputError
from netreeve.store.files import owning

Attend = Callable[[Event, Callable[[], Awaitable[object]]], Coroutine[Any, Any, None]]


async def take_part(
    role: Role, read: Callable[[], Settings], subscriber: Callable[[Event], None], serving: Serving, attend: Attend
) -> None:
    """`attend` gets the "ready" event and a way to reload, and returns when it is time to stop."""
    settings = read()
    with owning(settings.state_folder):
        member: Member = (
            Controller(settings, subscriber, serving, read)
            if role == "controller"
            else (Collector if role == "collector" else Detector)(settings, subscriber)
        )

        async def reload() -> None:
            try:
                await member.reload(read())
                member.announcer.alert("reload", None)
                if member.id not in (beat.id for beat in member.alive("controller") if beat.api):  # which has said so
                    member.announcer.emit("reloaded", {"needs_restart": []})
            except InputError as error:
                member.announcer.alert("reload", f"the settings were not reloaded: {error}")

        try:
            member.leave_address()
            listen = await member.open()
            await first_of(member.run(), attend({"listen": listen, "api": None, "role": role}, reload))
        finally:
            await member.close()
            (settings.state_folder / ENDPOINT_FILE).unlink(missing_ok=True)
