"""What a setting costs a device, and the delay and loss that it gives: a slotted radio on a shared channel.

docs/services.md derives the model, and says which figures are published and which are assumed.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from netreeve.model.devices import DeviceClass, Limits, Service, Setting
from netreeve.model.kernel import Array
from netreeve.twin.quality import LATE_SHARE

SLOT = 0.015  # seconds; OpenMote CC2538
STANDBY = 0.7  # microamperes; TI CC1350
SEND, SEND_ACKED, LISTEN, RECEIVE_ACKED = 49.5, 54.5, 6.4, 32.6  # microcoulombs a slot; the 6TiSCH simulator
QUEUEING = {"delay-sensitive": 0.005, "delay-tolerant": 0.02}  # seconds from the receiver to the disk; assumed
PER_FRAME: dict[DeviceClass, int] = {"C0": 1, "C1": 4, "C2": 8}  # readings; assumed
HOURS_A_YEAR = 8766


class Fleet(NamedTuple):
    devices: int
    weakest: DeviceClass = "C1"


class Forecast(NamedTuple):
    """By load and setting."""

    current: Array  # microamperes
    loss: Array
    late: Array
    met: Array


def settings_within(limits: Limits) -> list[Setting]:
    choices = product(limits.classes, limits.report_interval, limits.batch_interval, limits.retries, limits.sleep)
    return [Setting(*choice) for choice in choices if max(choice[2], choice[4]) <= choice[1]]


def forecast(service: Service, fleet: Fleet, settings: Sequence[Setting], rates: Array) -> Forecast:
    """`rates` are readings a second and device."""
    columns = ((QUEUEING[s.service_class], s.report_interval, s.batch_interval, s.retries, s.sleep) for s in settings)
    queueing, report, batch, retries, sleep = np.array(list(columns), float).T
    rate, wait = np.asarray(rates, float)[:, None], np.maximum(batch, sleep)
    frames = np.maximum(np.maximum(-np.expm1(-rate * wait) / wait, rate / PER_FRAME[fleet.weakest]), 1 / report)
    rivals = max(fleet.devices / service.receivers - 1, 0)
    tries = np.ones_like(frames)
    for _ in range(40):  # retries cause collisions, which cause retries
        success = np.maximum((1 - service.link_loss) * np.exp(-rivals * frames * tries * SLOT), 1e-9)
        loss = (1 - success) ** (retries + 1)
        tries = (1 - loss) / success
    late = np.zeros_like(frames)
    for failures in range(int(retries.max()) + 1):
        slack = service.delay - SLOT - queueing - failures * sleep
        late += (failures <= retries) * success * (1 - success) ** failures * np.clip(1 - slack / wait, 0, 1)
    late /= np.maximum(1 - loss, 1e-9)
    current = STANDBY + LISTEN / sleep + frames * tries * np.where(retries > 0, SEND_ACKED, SEND)
    keeps_up = frames * tries * sleep <= 1 + 1e-9  # one frame a waking
    return Forecast(current, loss, late, keeps_up & (loss <= service.loss) & (late <= LATE_SHARE))


def years(battery_mah: float, microamperes: float) -> float:
    return battery_mah * 1000 / microamperes / HOURS_A_YEAR
