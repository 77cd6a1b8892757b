"""An include file for nginx's `http` block."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from netreeve.model.changes.clients import ClientLimit
from netreeve.model.prefixes import Prefix, parse_prefix

HEADER = "# Written by netreeve. Changes are overwritten.\n"
LEAST_BURST = 10


def render(limits: Iterable[ClientLimit], proxies: Sequence[Prefix], status: int = 429) -> str:
    """Only parsed prefixes and integers are written."""
    rates = {parse_prefix(limit.client): int(limit.per_minute) for limit in sorted(limits, key=lambda x: -x.per_minute)}
    by_rate: dict[int, list[Prefix]] = defaultdict(list, {0: []})
    for client, rate in rates.items():
        by_rate[rate].append(client)
    trust = [*(f"proxy {proxy};" for proxy in proxies), "proxy_recursive;"] if proxies else []
    lines = [f"limit_req_status {status:d};"] if status else []
    for index, (rate, clients) in enumerate(sorted(by_rate.items())):
        # A zone keeps its name and key when its rate changes, so that nginx keeps its buckets over a reload.
        name = f"netreeve_{index or 'blocked'}"
        entries = [*trust, 'default "";', *sorted(f"{client} {client};" for client in clients)]
        burst = f" burst={max(rate // 120, LEAST_BURST)} nodelay" if rate else ""
        lines += [f"geo ${name} {{", *(f"    {entry}" for entry in entries), "}"]
        lines += [f"limit_req_zone ${name} zone={name}:2m rate={max(rate, 1)}r/m;", f"limit_req zone={name}{burst};"]
    return HEADER + "".join(line + "\n" for line in lines)
