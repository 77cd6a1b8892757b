"""Hooks for schemathesis. Random text names nothing, so most requests would stop at the first look-up."""

import atexit
from collections import Counter
from random import Random

import httpx
import schemathesis

NODES = ["border", "north", "south", "east", "hosting", "homes"]
PROTECTED = ["203.0.113.53/32", "203.0.113.80/32", "203.0.113.0/24"]
NAMES = {
    "interface": ["eth0", "eth1"],
    "service": ["wind", "transport"],
    "device": ["turbine-1"],
    "class": ["default"],
    "fail": ["border-north", "border-east", "north-hosting", "east-hosting", "east"],
    **dict.fromkeys(("source", "target"), NODES),
    **dict.fromkeys(("dst", "prefix"), PROTECTED),
    **dict.fromkeys(("src", "remote"), ("198.51.100.7/32", "100.64.0.0/10", "0.0.0.0/0", "2001:db8::/32")),
}
LIMITS = "delay", "jitter", "hops", "loss", "bandwidth"
RANGES = {"sport": 65536, "dport": 65536, "length": 1500, "icmp_type": 256}
LISTS = "/api/incidents", "/api/changes", "/api/learner/questions", "/api/services/devices"
accepted, random = Counter(), Random()  # Hypothesis seeds the shared generator anew for each request


def named(value, names, key=None):
    if isinstance(value, list) and key in RANGES:
        return [sorted(abs(end) % RANGES[key] for end in ends) for ends in value]
    if isinstance(value, list):
        return [named(item, names, key) for item in value]
    if isinstance(value, dict) and key == "limits":
        return dict(zip(random.sample(LIMITS, len(LIMITS)), value.values(), strict=False))
    if isinstance(value, dict):
        if key == "match":  # with every field at once, it would contradict itself
            value = {"proto": [17], **{name: item for name, item in value.items() if random.random() < 0.4}, "dst": ""}
        return {member: named(item, names, member) for member, item in value.items()}
    return random.choice(names[key]) if isinstance(value, str) and names.get(key) else value


def latest_identifiers(case):
    if not (path := next((path for path in LISTS if case.path.startswith(f"{path}/{{")), None)):
        return []
    schema = case.operation.schema
    listed = httpx.get(schema.get_base_url().rstrip("/") + path, headers=schema.config.headers, trust_env=False).json()
    return [(item["entry"]["proposal"] if "entry" in item else item.get("device", item))["id"] for item in listed[:5]]


@schemathesis.hook
def before_call(_context, case, _options):
    if case.meta and case.meta.generation.mode.is_positive and random.random() < 0.8:
        name = ["edge", "core"] if "/routers/" in case.path else ["city"]
        names = NAMES | {"identifier": latest_identifiers(case), "name": name}
        for part in ("path_parameters", "query", "body"):
            if isinstance(value := getattr(case, part), dict):
                setattr(case, part, named(value, names))


@schemathesis.hook
def after_call(_context, case, response):
    accepted[f"{case.operation.method.upper()} {case.path}"] += response.status_code < 400


@atexit.register
def report():
    print("Accepted requests:", *(f"{count:6} {call}" for call, count in accepted.most_common()), sep="\n")
