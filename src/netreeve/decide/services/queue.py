"""The order in which waiting messages are stored."""

from collections import deque
from typing import Generic, Protocol, TypeVar

from netreeve.model.devices import CLASSES, ServiceClass

BATCH, TOLERANT_SHARE, DEVICE_SHARE = 1024, 0.25, 0.25


class Waiting(Protocol):
    device: str
    weight: int


T = TypeVar("T", bound=Waiting)


class ClassQueue(Generic[T]):
    """Each class has room of its own. A batch takes the sensitive first, but leaves a quarter to the tolerant."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._lines: dict[ServiceClass, deque[T]] = {name: deque() for name in CLASSES}
        self._by_device: dict[ServiceClass, dict[str, int]] = {name: {} for name in CLASSES}
        self.weights: dict[ServiceClass, int] = dict.fromkeys(CLASSES, 0)
        self._most_devices: dict[ServiceClass, int] = dict.fromkeys(CLASSES, 0)

    def __bool__(self) -> bool:
        return any(self._lines.values())

    def full(self) -> bool:
        """For senders that can be made to wait: they leave half the room to those that can only be refused."""
        return 2 * max(self.weights.values()) >= self._room

    def has_room(self, service_class: ServiceClass, device: str) -> bool:
        """One device cannot take all the room."""
        held = self._by_device[service_class].get(device, 0)
        return self.weights[service_class] < self._room and held < self._room * DEVICE_SHARE

    def put(self, service_class: ServiceClass, item: T) -> None:
        self._lines[service_class].append(item)
        self.weights[service_class] += item.weight
        held = self._by_device[service_class]
        held[item.device] = held.get(item.device, 0) + item.weight

    def take(self) -> list[T]:
        sensitive, tolerant = CLASSES
        reserved = min(self.weights[tolerant], int(BATCH * TOLERANT_SHARE))
        batch: list[T] = []
        used = self._move(sensitive, BATCH - reserved, batch)
        self._move(tolerant, max(BATCH - used, reserved), batch)
        return batch

    def most_waiting(self) -> dict[ServiceClass, int]:
        """The most devices that waited at once in each class, since the last call."""
        most, self._most_devices = self._most_devices, dict.fromkeys(CLASSES, 0)
        return most

    def _move(self, service_class: ServiceClass, allowed: int, batch: list[T]) -> int:
        line, held, used = self._lines[service_class], self._by_device[service_class], 0
        self._most_devices[service_class] = max(self._most_devices[service_class], len(held))
        if (whole := self.weights[service_class]) <= allowed:
            batch += line
            line.clear()
            held.clear()
            used = whole
        while line and used < allowed:
            batch.append(item := line.popleft())
            used += item.weight
            if left := held.pop(item.device) - item.weight:
                held[item.device] = left
        self.weights[service_class] -= used
        return used
