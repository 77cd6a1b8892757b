"""RFC 8345 networks, with link attributes from RFC 8346, RFC 8795 and the module netreeve-topology."""

from collections.abc import Mapping
from typing import Any

from netreeve.model.errors import InputError
from netreeve.twin.building import Builder
from netreeve.twin.topology import Topology

TE = ("te", "te-link-attributes")
# The first path that a link has wins.
PATHS: dict[str, list[tuple[str, ...]]] = {
    "name": [("link-attributes", "name"), ("link-id",)],
    "capacity": [("link-attributes", "capacity")],
    "delay": [("link-attributes", "delay")],
    "jitter": [("link-attributes", "jitter")],
    "loss": [("link-attributes", "loss")],
    "cost": [("link-attributes", "cost"), (*TE, "te-default-metric")],
    "weight": [("link-attributes", "weight"), ("l3-link-attributes", "metric1"), (*TE, "te-igp-metric")],
    "srlg": [("link-attributes", "srlg"), (*TE, "te-srlgs", "value")],
    "up": [("link-attributes", "up"), ("te", "oper-status")],
    "delay_us": [(*TE, "te-delay-metric")],
}


def from_rfc8345(document: Mapping[str, Any], network_id: str | None = None) -> Topology:
    """From parsed JSON, or XML turned into dicts: module prefixes are optional, and a list of one may be its item."""
    for wrapper in ("data", "networks"):
        document = _at(document, wrapper) or document
    networks = {str(_at(item, "network-id")): item for item in _listed(_at(document, "network"))}
    if not networks:
        raise InputError("it holds neither `ietf-network:networks` (RFC 8345) nor `nodes` and `links`")
    chosen = [name for name in networks if network_id in (None, name)]
    chosen = [name for name in chosen if _at(networks[name], "link")] or chosen
    if len(chosen) != 1:
        raise InputError(f"exactly one network with links is needed; it holds {', '.join(networks)}")
    network, builder = networks[chosen[0]], Builder()
    builder.notes += [f"the network {name} is not used" for name in networks if name != chosen[0] and not network_id]
    for number, node in enumerate(_listed(_at(network, "node")), 1):
        builder.declare(f"node {number}", _at(node, "node-id"))
    for number, link in enumerate(_listed(_at(network, "link")), 1):
        place = f"link {number} ({_at(link, 'link-id')})"
        tail = builder.declared(place, _at(link, "source", "source-node"))
        head = builder.declared(place, _at(link, "destination", "dest-node"))
        values = {
            key: next((value for path in paths if (value := _at(link, *path)) is not None), None)
            for key, paths in PATHS.items()
        }
        if values["capacity"] is None and (rate := _at(link, *TE, "max-link-bandwidth", "te-bandwidth", "generic")):
            try:  # bytes a second, perhaps as a hexadecimal float
                values["capacity"] = 8 * (float.fromhex(rate) if "x" in str(rate).lower() else float(rate))
            except (ValueError, TypeError, OverflowError):
                raise InputError(f"{place}: the bandwidth {str(rate)[:60]!r} cannot be read") from None
        builder.link(place, tail, head, values, two_way=False)
    return builder.build()


def _at(tree: Any, *path: str) -> Any:
    for name in path:
        items = tree.items() if isinstance(tree, Mapping) else ()
        tree = next((value for key, value in items if key.rpartition(":")[2] == name), None)
    return tree


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
