"""What is known of each exporter: its templates, sampling rates and health. All of it is bounded."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from netreeve.model.flows import SECOND
from netreeve.model.prefixes import address_of, parse_prefix
from netreeve.observe.flows import dispatch as d
from netreeve.observe.flows.records import PLAN
from netreeve.observe.flows.templates import RATES, SAMPLER_IDS, Template, make_plan

MAX_EXPORTERS, MAX_PER_SENDER = 4096, 512
MAX_TEMPLATES, MAX_TEMPLATES_EACH = 16384, 512
MAX_RATES = 65536
FORGET_AFTER = 3600 * SECOND
PROTOCOLS = {d.SFLOW: "sflow", d.V5: "netflow5", d.V9: "netflow9", d.IPFIX: "ipfix"}
V9_INTERFACE_SCOPE, V9_TEMPLATE_SCOPE, BOOT_TIME = -2, -5, 160


class ExporterSetting(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    prefix: str
    sampling_rate: Annotated[int, Meta(ge=1, le=1 << 24)] | None = None  # replaces what the exporter says

    def __post_init__(self) -> None:
        parse_prefix(self.prefix)


class Exporter(Struct):
    """One observation domain of one sender, as it is kept across restarts."""

    sender: tuple[int, int]
    version: int
    domain: int
    templates: dict[int, Template] = {}
    rates: dict[int, dict[int, int]] = {}  # by kind of scope, then by id
    rate: int = 0
    booted_ms: int = 0


class ExporterHealth(Struct):
    address: str
    protocol: str
    domain: int
    datagrams: int
    records: int
    missed: int  # gaps in its sequence numbers: records for v5 and IPFIX, else datagrams
    last_seen: float
    clock_error: float
    sampling_rate: int | None
    sampling_from: str


class SortedIndex:
    """A map of integers that `dispatch.lookup` can search."""

    def __init__(self, capacity: int) -> None:
        self.array = np.zeros((2, capacity + 2), np.int64)

    def __len__(self) -> int:
        return int(self.array[0, 0])

    def put(self, key: int, value: int) -> None:
        end = len(self) + 1
        at = int(np.searchsorted(self.array[0, 1:end], key)) + 1
        if at == end or self.array[0, at] != key:
            self.array[:, at + 1 : end + 1] = self.array[:, at:end]
            self.array[0, 0] += 1
        self.array[:, at] = key, value

    def remove(self, low: int, high: int) -> None:
        """Remove the keys from `low` to `high`, both included."""
        end = len(self) + 1
        keys = self.array[0, 1:end]
        first, last = np.searchsorted(keys, low) + 1, np.searchsorted(keys, high, "right") + 1
        self.array[:, first : first + end - last] = self.array[:, last:end]
        self.array[0, 0] -= last - first


class Exporters:
    def __init__(self, settings: Sequence[ExporterSetting] = ()) -> None:
        self.all: dict[int, Exporter] = {}
        self.stats = np.zeros(MAX_EXPORTERS, d.EXPORTER)
        self.known = SortedIndex(MAX_EXPORTERS)
        self.facts = SortedIndex(MAX_TEMPLATES + MAX_RATES)
        self.plans = np.zeros(MAX_TEMPLATES, PLAN)
        self._free = list(reversed(range(MAX_EXPORTERS)))
        self._free_plans = list(reversed(range(MAX_TEMPLATES)))
        self._per_sender: dict[tuple[int, int], int] = {}
        self.configure(settings)

    def configure(self, settings: Sequence[ExporterSetting]) -> None:
        self._settings = sorted(settings, key=lambda setting: -parse_prefix(setting.prefix).prefixlen)
        for index, exporter in self.all.items():
            self.stats["fixed_rate"][index] = self._fixed_rate(exporter.sender)

    def setting_for(self, sender: tuple[int, int]) -> ExporterSetting | None:
        address = address_of(*sender)
        return next((setting for setting in self._settings if address in parse_prefix(setting.prefix)), None)

    def _fixed_rate(self, sender: tuple[int, int]) -> int:
        setting = self.setting_for(sender)
        return (setting and setting.sampling_rate) or 0

    def add(self, saved: Exporter, now: int) -> bool:
        """False if there is no room, even after forgetting an exporter that has long been silent."""
        crowded = self._per_sender.get(saved.sender, 0) >= MAX_PER_SENDER
        if crowded or not self._free:
            oldest = int(np.argmin(np.where(self.stats["last_seen"] > 0, self.stats["last_seen"], now)))
            if now - self.stats["last_seen"][oldest] < FORGET_AFTER or oldest not in self.all:
                return False
            self.forget(oldest)
        index = self._free.pop()
        self.all[index] = Exporter(
            saved.sender, saved.version, saved.domain, rate=saved.rate, booted_ms=saved.booted_ms
        )
        self._per_sender[saved.sender] = self._per_sender.get(saved.sender, 0) + 1
        self.stats[index] = 0
        stats = self.stats[index]
        stats["next_sequence"], stats["last_seen"], stats["fixed_rate"] = -1, now, self._fixed_rate(saved.sender)
        stats["rate"], stats["booted_ms"] = saved.rate, saved.booted_ms
        self.known.put(d.exporter_key(*saved.sender, saved.version, saved.domain), index)
        for template in saved.templates.values():
            self.learn_template(index, template)
        for kind, rates in saved.rates.items():
            for scope, rate in rates.items():
                self._learn_rate(index, kind, scope, rate)
        return True

    def forget(self, index: int) -> None:
        for template_id in list(self.all[index].templates):
            self._drop_template(index, template_id)
        exporter = self.all.pop(index)
        key = d.exporter_key(*exporter.sender, exporter.version, exporter.domain)
        self.known.remove(key, key)
        self.facts.remove(d.fact_key(index, 0, 0), d.fact_key(index + 1, 0, 0) - 1)
        self._per_sender[exporter.sender] -= 1
        if not self._per_sender[exporter.sender]:
            del self._per_sender[exporter.sender]
        self.stats["last_seen"][index] = 0
        self._free.append(index)

    def _drop_template(self, index: int, template_id: int) -> None:
        if self.all[index].templates.pop(template_id, None):
            key = d.fact_key(index, d.PLAN_OF, template_id)
            self._free_plans.append(d.lookup(self.facts.array, key))
            self.facts.remove(key, key)

    def learn_template(self, index: int, template: Template) -> bool:
        """False if another template had to go, or there was no room. Raises ValueError if it cannot be planned."""
        templates = self.all[index].templates
        if templates.get(template.id) == template:
            return True
        self._drop_template(index, template.id)
        if not template.fields:
            return True
        room = len(templates) < MAX_TEMPLATES_EACH and bool(self._free_plans)
        if not room and templates:
            self._drop_template(index, next(iter(templates)))
        if self._free_plans:
            make_plan(template, self.plans[self._free_plans[-1]])
            self.facts.put(d.fact_key(index, d.PLAN_OF, template.id), self._free_plans.pop())
            templates[template.id] = template
        return room

    def _learn_rate(self, index: int, kind: int, scope: int, rate: int) -> None:
        rates = self.all[index].rates.setdefault(kind, {})
        if rates.get(scope) != rate and len(self.facts) - MAX_TEMPLATES + len(self._free_plans) < MAX_RATES - 1:
            rates[scope] = rate
            self.facts.put(d.fact_key(index, kind, scope), rate)
            self.facts.put(d.fact_key(index, kind, -1), 1)  # says that rates of this kind exist

    def learn_options(self, index: int, record: dict[int, bytes]) -> None:
        values = {element: int.from_bytes(raw) & (1 << 62) - 1 for element, raw in record.items() if 0 < len(raw) <= 8}
        exporter = self.all[index]
        if BOOT_TIME in values:
            exporter.booted_ms = self.stats["booted_ms"][index] = values[BOOT_TIME]
        if rate := _sampling_rate(values):
            exporter.rate = self.stats["rate"][index] = rate
            for kind, elements in (
                (d.BY_SAMPLER, SAMPLER_IDS),
                (d.BY_INTERFACE, (10, V9_INTERFACE_SCOPE)),
                (d.BY_TEMPLATE, (145, V9_TEMPLATE_SCOPE)),
            ):
                for element in elements:
                    if element in values:
                        self._learn_rate(index, kind, values[element], rate)

    def health(self) -> list[ExporterHealth]:
        return [
            ExporterHealth(
                str(address_of(*exporter.sender)), PROTOCOLS[exporter.version], exporter.domain,
                int(stats["datagrams"]), int(stats["records"]), int(stats["missed"]),
                float(stats["last_seen"] / SECOND), round(float(stats["clock_error"] / SECOND)),
                int(stats["last_rate"]) or None,
                "settings" if stats["fixed_rate"] else "exporter" if stats["last_rate"] else "assumed unsampled",
            )
            for exporter, stats in ((exporter, self.stats[index]) for index, exporter in self.all.items())
        ]  # fmt: skip


def _sampling_rate(values: dict[int, int]) -> int:
    """From an interval, or from RFC 5477's count-based or n-out-of-N parameters."""
    if rate := next((values[element] for element in RATES if values.get(element)), 0):
        return rate
    if values.get(305):
        return round((values[305] + values.get(306, 0)) / values[305])
    return round(values.get(310, 0) / values[309]) if values.get(309) else 0
