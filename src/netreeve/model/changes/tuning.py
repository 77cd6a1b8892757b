"""Changes to how devices use their radio."""

from netreeve.model.changes import Change
from netreeve.model.devices import Setting


class Tune(Change, frozen=True):
    service: str
    setting: Setting

    def __str__(self) -> str:
        return f"set the devices of {self.service} to {self.setting}"
