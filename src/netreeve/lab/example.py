"""Five minutes of a small hosting network: a resolver is flooded with DNS answers, and a site gets popular."""

from netreeve.lab.exporter import Exporter, in_udp, pcap
from netreeve.lab.traffic import dns_amplification, resolver, sample, web_server

NETWORK, START, SAMPLING = "203.0.113.0/24", 1_780_000_000, 500
STREAMS = (
    web_server("203.0.113.80", 6000),
    web_server("203.0.113.96/28", 9000),
    resolver("203.0.113.53", 5000),
    web_server("203.0.113.80", 50_000, since=200),
    dns_amplification("203.0.113.53", 150_000, since=220, until=260),
)


def example_capture() -> bytes:
    return pcap(in_udp(Exporter().export(sample(STREAMS, START, 0, 300, SAMPLING))))
