"""What differs between a controller that runs alone and one of a cluster. This is the one that runs alone."""

from contextlib import AbstractAsyncContextManager, nullcontext

from netreeve.app.part import Host
from netreeve.app.sensing.interface import Sensing
from netreeve.app.sensing.local import Local


class Seat:
    is_shared = False  # incidents and changes outlive this controller

    def sensing(self, host: Host) -> Sensing:
        return Local(host)

    def check_in_charge(self) -> None:
        """Raises UnreachableError if an order could not be carried out now."""

    def permit(self) -> AbstractAsyncContextManager[None]:
        """An actuator acts only inside it."""
        return nullcontext()
