"""The features that all flow tables share, and made-up floods in the same terms."""

from collections.abc import Mapping

import numpy as np

from netreeve.model.examples import Examples
from netreeve.model.kernel import Array
from netreeve.model.protocols import TCP, UDP


def flow_features(columns: Mapping[str, Array]) -> Examples:
    """Every feature that these measurements allow. Sizes are payload bytes, so that all formats agree."""
    found = dict(columns)
    if "proto" not in found and "window" in found:  # CICIDS2017 has no protocol, and writes -1 for no TCP window
        found["proto"] = np.where(found["window"] < 0, UDP, TCP)
    proto = found.pop("proto", None)
    if proto is not None:
        found |= {"tcp": proto == TCP, "udp": proto == UDP}
    header = 40 if proto is None else np.where(proto == TCP, 40, 28)
    for count, side in (("packets", ""), ("replies", "reply_")):
        if count not in found:
            continue
        if (total := found.pop(f"{side}bytes", None)) is not None:
            estimate = np.maximum(total - header * found[count], 0)
            stated = found.get(f"{side}payload", estimate)
            found[f"{side}payload"] = np.where(np.isnan(stated), estimate, stated)
            found[f"{side}length"] = total / np.maximum(found[count], 1)
        if f"{side}payload" in found:
            found[f"{side}size"] = found[f"{side}payload"] / np.maximum(found[count], 1)
    if "replies" in found:
        found["reply_share"] = found["replies"] / np.maximum(found["packets"] + found["replies"], 1)
    if "duration" in found:
        found["gap"] = found["duration"] / np.maximum(found["packets"] + found.get("replies", 0) - 1, 1)
    if "sport" in found and "dport" in found:
        # Which end counts as the source is often chance, and the higher port is the client's own choice.
        sport, dport = found["sport"], found["dport"]
        found |= {"service_port": np.minimum(sport, dport), "to_service": dport < sport}
        if "window" in found and "reply_window" in found:
            ends = found["window"], found["reply_window"]
            found |= {
                "server_window": np.where(dport < sport, *ends[::-1]),
                "client_window": np.where(dport < sport, *ends),
            }
    found.pop("sport", None)
    if "dport" in found:
        found["dport"] = np.minimum(found["dport"], 1024)
    names = sorted(found)
    return Examples.of(names, np.stack([found[name] for name in names], axis=1, dtype=np.float32))


def made_up_floods(count: int, random: np.random.Generator) -> Examples:
    """What floods share whatever their vector: UDP that nobody answers, and empty TCP to arbitrary ports."""

    def spread(low: float, high: float) -> Array:
        return np.exp(random.uniform(np.log(low), np.log(high), count))

    tcp = random.random(count) < 0.35
    packets = np.where(random.random(count) < 0.5, 2, spread(1, 300).round())
    replies = np.where(tcp & (random.random(count) < 0.5), np.minimum(spread(1, 8).round(), packets), 0)
    payload, header = np.where(tcp, 0, spread(16, 1472).round() * packets), np.where(tcp, 40, 28)
    reflected = ~tcp & (random.random(count) < 0.5)
    aimed = (payload > 400 * packets) & (random.random(count) < 0.2)  # at a service, which gets no such requests
    columns = {
        "proto": np.where(tcp, TCP, UDP),
        "sport": np.where(reflected, random.integers(1, 1024, count), random.integers(1024, 65536, count)),
        "dport": np.where(aimed, random.integers(1, 1024, count), random.integers(1024, 65536, count)),
        "duration": spread(1e-6, 120) * (packets + replies > 1),
        "packets": packets,
        "replies": replies,
        "payload": payload,
        "reply_payload": np.zeros(count),
        "bytes": payload + header * packets,
        "reply_bytes": header * replies,
        "window": np.where(tcp, spread(512, 65535).round(), -1),
        "reply_window": np.where(replies > 0, 0, -1),  # a reset has no window
        "state": np.minimum(replies, 1),  # Zeek's S0 or REJ
    }
    floods = flow_features(columns)
    return Examples.of(floods.names, floods.values, 1, made_up=True)
