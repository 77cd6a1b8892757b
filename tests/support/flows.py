"""Made-up traffic through detection, and how its rules then fare on packets that it has not seen."""

import numpy as np

from netreeve.app.detection import Detection
from netreeve.lab.traffic import as_packets, sample
from netreeve.model import flows as f
from netreeve.model.incident import Incident
from netreeve.model.packets import matched
from netreeve.model.protection import Protected
from netreeve.observe.flows.wire import one_datagram

START, NETWORK, NETWORK6 = 1_780_000_000, "198.51.100.0/22", "2001:db8::/48"
PROTECTED = (Protected(NETWORK), Protected(NETWORK6))


def replay(flows, protected=PROTECTED, shards=1, detection=None):
    """The detection, and its incidents as they stand at the end."""
    detection = detection or Detection(protected, shards)
    detection.step(np.ascontiguousarray(flows), flows.shape[1])
    engine = detection.engine
    engine.advance(int(flows[f.ARRIVAL, -1]) + f.SECOND)
    found = [finding for finding in engine.take() if isinstance(finding, Incident)] + engine.open_incidents()
    return detection, list({incident.id: incident for incident in found}.values())


def incidents_of(streams, seconds, sampling=500, seed=0, **options):
    return replay(sample(streams, START, 0, seconds, sampling, seed), **options)[1]


def share_hit(rules, stream):
    """The share of a stream's requests that the rules match."""
    flows = sample([stream], START, stream.since, stream.since + 1, max(round(stream.pps / 5000), 1), seed=99)
    packets = as_packets(flows[:, flows[f.INPUT] == 1])
    return np.max([np.zeros(len(packets)), *(matched(rule.match, packets) for rule in rules)], axis=0).mean()


def as_long_flows(flows, active):
    """What a flow cache would export: one record for each flow and active timeout, with all its flags."""
    key = flows[[f.SRC_HIGH, f.SRC_LOW, f.DST_HIGH, f.DST_LOW, f.PROTO, f.SPORT, f.DPORT, f.MARKS]]
    _, born, flow = np.unique(key, axis=1, return_index=True, return_inverse=True)
    born = flows[f.ARRIVAL, born][flow]
    period = (flows[f.ARRIVAL] - born) // (active * f.SECOND)
    _, first, inverse = np.unique(np.vstack([key, period]), axis=1, return_index=True, return_inverse=True)
    merged = flows[:, first]
    merged[f.PACKETS], merged[f.BYTES] = np.bincount(inverse), np.bincount(inverse, flows[f.BYTES])
    np.maximum.at(merged[f.END], inverse, flows[f.END])
    np.bitwise_or.at(merged[f.TCP_FLAGS], inverse, flows[f.TCP_FLAGS])
    merged[f.ARRIVAL] = np.minimum(born[first] + (period[first] + 1) * active * f.SECOND, merged[f.END] + 5 * f.SECOND)
    return merged[:, np.argsort(merged[f.ARRIVAL], kind="stable")]


def decoded(decoder, datagrams, sender=(0, 0xFFFF7F000001)):
    batches = (decoder.decode(one_datagram(payload, time, sender)) for time, payload in datagrams)
    return collected(batch for batches_of_one in batches for batch in batches_of_one)


def collected(batches):
    return np.concatenate([f.new_flows(0), *(flows[:, :count].copy() for flows, count in batches)], axis=1)
