"""Run schemathesis against the API of the demo, with the learner on too: uv run --group fuzz fuzz/api.py

Further arguments go to `schemathesis run`, such as --max-time 600.
"""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

os.environ["NUMBA_BOUNDSCHECK"] = "1"

NODES = ["border", "north", "south", "east", "hosting", "homes"]
PREFIXES = ["203.0.113.53/32", "203.0.113.0/24", "198.51.100.7", "0.0.0.0/0", "2001:db8::/32"]
# Random text names nothing, so it would stop at the first look-up.
NAMES = {
    "identifier": ["i-1", "r-1", "r-2", "m-1", "m-2", "o-1", "bus-1"],
    "name": ["edge", "city"],
    "service": ["wind", "transport"],
    "device": ["turbine-1"],
    "class": ["default"],
    "fail": ["border-north", "border-east", "north-hosting", "east-hosting", "east"],
    **dict.fromkeys(("source", "target"), NODES),
    **dict.fromkeys(("dst", "src", "prefix", "remote"), PREFIXES),
}
# A well-formed request may be refused for what it means, and signing out leaves nothing to follow.
LEFT_OUT = "positive_data_acceptance,use_after_free,ensure_resource_availability"


def serve(events):
    from netreeve.cli.commands.demo import demo
    from netreeve.lab.demo import plan

    silent_router = socket.socket(type=socket.SOCK_DGRAM)
    silent_router.bind(("127.0.0.1", 0))

    def with_learner(folder, *options, write=plan.write_settings):
        path = write(folder, *options)
        router = f'name = "edge"\nprotocol = "snmp"\nhost = "127.0.0.1"\nport = {silent_router.getsockname()[1]}'
        (folder / "community").write_text("public")
        path.write_text(f'{path.read_text()}\n[[learner.router]]\n{router}\npassword_file = "{folder}/community"\n')
        return path

    plan.write_settings = with_learner
    os.dup2(events, sys.stdout.fileno())
    demo(pause=0, as_json=True)


def with_names(schema, names):
    if schema.get("type") == "array":
        return schema | {"items": with_names(schema["items"], names)}
    return {"anyOf": [{"type": "string", "enum": names}, schema]}


def add_names(document):
    for operation in (operation for methods in document["paths"].values() for operation in methods.values()):
        for parameter in operation.get("parameters", ()):
            if parameter["name"] in NAMES:
                parameter["schema"] = with_names(parameter["schema"], NAMES[parameter["name"]])
    for schema in document["components"]["schemas"].values():
        for name, member in schema.get("properties", {}).items():
            if name in NAMES and '"string"' in json.dumps(member):
                schema["properties"][name] = with_names(member, NAMES[name])
    limits = {name: {"type": "number"} for name in ("delay", "jitter", "hops", "loss", "bandwidth")}
    document["components"]["schemas"]["Query"]["properties"]["limits"]["properties"] = limits
    return document


def main():
    reading, writing = os.pipe()
    daemon = multiprocessing.get_context("fork").Process(target=serve, args=(writing,))
    daemon.start()
    os.close(writing)
    try:
        with os.fdopen(reading) as lines, tempfile.TemporaryDirectory() as folder:
            events = map(json.loads, lines)
            url, _, token = next(e for e in events if e["event"] == "ready")["console"].partition("/sign-in#token=")
            next(e for e in events if e.get("text", "").startswith("The flood stops"))  # every engine has acted
            reply = httpx.get(f"{url}/openapi.json", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
            (Path(folder) / "openapi.json").write_text(json.dumps(add_names(reply.json())))
            command = [
                Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--url", url,
                "--header", f"Authorization: Bearer {token}", "--exclude-path", "/api/events",
                "--exclude-checks", LEFT_OUT, "--max-response-time", "20", "--request-timeout", "30",
                "--max-redirects", "0", "--continue-on-failure", "--suppress-health-check", "all", *sys.argv[1:],
            ]  # fmt: skip
            return subprocess.run(command, cwd=folder, env=os.environ | {"NO_PROXY": "127.0.0.1"}).returncode
    finally:
        daemon.terminate()
        daemon.join()


if __name__ == "__main__":
    sys.exit(main())
