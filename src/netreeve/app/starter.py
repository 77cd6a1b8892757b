"""The commented settings file that `netreeve init` writes."""

import json
from collections.abc import Sequence

TEMPLATE = """\
# netreeve settings. Check them with: netreeve check --config FILE
# Every key is described in docs/settings.md.

# Traffic to or from these prefixes is never filtered.
# management = ["192.0.2.240/28"]

{protect}# allow = ["198.51.100.0/24"]   # remote prefixes that are never counted as flood or filtered
# blackhole = true              # allow blackholing single hosts, as a last resort

[flows]
# Each port takes NetFlow v5 and v9, IPFIX and sFlow. For routers to reach it, use an address of this machine.
listen = ["127.0.0.1:2055", "127.0.0.1:6343"]

# Only loopback and these senders are heard.
# [[exporter]]
# prefix = "192.0.2.1"
# sampling_rate = 1000          # only if the router does not say, or says it wrongly

[modes]
ddos = "observe"                # "observe" changes nothing; "approve" asks first; "auto" acts

[api]
listen = "127.0.0.1:9740"

# Filter on this machine.
# [nftables]
# enabled = true

# Filter on routers.
# [bgp]
# local_as = 64496
# router_id = "192.0.2.10"
# [[bgp.peer]]
# address = "192.0.2.1"
# local_address = "192.0.2.10"
# peer_as = 64496
# supports = ["flowspec", "blackhole"]

# A host is blackholed only when a flood could fill an uplink.
# [[uplink]]
# name = "transit"
# capacity_bps = 10e9

# [notify]
# urls = ["mailtos://user:password@example.net"]
"""


def starter(prefixes: Sequence[str]) -> str:
    return TEMPLATE.format(protect="\n".join(f"[[protect]]\nprefix = {json.dumps(prefix)}\n" for prefix in prefixes))
