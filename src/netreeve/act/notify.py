"""Messages to people, through apprise, on a thread of their own."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from netreeve.model.errors import InputError

Tone = Literal["info", "success", "warning", "failure"]
MOST_PER_MINUTE, RETRY_DELAYS = 20, (0, 5, 30)


class NotifySettings(Struct, frozen=True, forbid_unknown_fields=True):
    urls: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.urls:
            import apprise

            logging.getLogger("apprise").disabled = True  # it logs URLs, which hold secrets
            for number, url in enumerate(self.urls, 1):
                if apprise.Apprise.instantiate(url) is None:
                    raise InputError(f"entry {number} of `urls` is not a URL that apprise understands")


class Notifier:
    def __init__(self, urls: Sequence[str], report: Callable[[str | None], None]) -> None:
        """`report` is called on the notifier's thread with what went wrong, or None."""
        self.urls, self._report = urls, report
        self._queue: queue.Queue[tuple[str, str, Tone]] = queue.Queue(10 * MOST_PER_MINUTE)
        self._sent: deque[float] = deque(maxlen=MOST_PER_MINUTE)
        self._skipped = 0
        threading.Thread(target=self._deliver, name="notifier", daemon=True).start()

    def send(self, title: str, body: str, tone: Tone) -> None:
        if not self.urls:
            return
        if self._queue.full() or (len(self._sent) == MOST_PER_MINUTE and time.monotonic() - self._sent[0] < 60):
            self._skipped += 1
            return
        skipped, self._skipped = self._skipped, 0
        self._sent.append(time.monotonic())
        self._queue.put((title, body + f"\n{skipped} earlier messages were skipped as too many." * bool(skipped), tone))

    def _deliver(self) -> None:
        while True:
            title, body, tone = self._queue.get()
            import apprise

            failing = dict(enumerate(self.urls, 1))
            for delay in RETRY_DELAYS:
                time.sleep(delay if failing else 0)
                failing = {
                    number: url for number, url in failing.items()
                    if not apprise.Apprise(url).notify(body, title, apprise.NotifyType(tone), apprise.NotifyFormat.TEXT)
                }  # fmt: skip
            self._report(f"notification URL {', '.join(map(str, failing))} did not take a message" if failing else None)
