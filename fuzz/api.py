"""Run schemathesis against the API of the demo, with the learner on too: uv run --group fuzz fuzz/api.py

Further arguments go to `schemathesis run`, such as --max-time 600.
"""

import contextlib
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

# A well-formed request may be refused for what it means, and signing out leaves nothing to follow.
LEFT_OUT = "positive_data_acceptance,use_after_free,ensure_resource_availability"


def serve(events):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.gnmi import Target

    from netreeve.cli.commands.demo import demo
    from netreeve.lab.demo import plan

    stack = contextlib.ExitStack()

    def with_learner(folder, *options, write=plan.write_settings):
        path = write(folder, *options)
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        configurable = f'name = "core"\nprotocol = "netconf"\nhost = "127.0.0.1"\nport = {closed.getsockname()[1]}'
        configurable += f'\nusername = "us"\npassword_file = "{folder}/password"\nconfigure = true\n'
        watched = stack.enter_context(Target(folder)).table(folder)
        path.write_text(f"{path.read_text()}{watched}[[learner.router]]\n{configurable}")
        return path

    plan.write_settings = with_learner
    os.dup2(events, sys.stdout.fileno())
    with stack:
        demo(pause=0, as_json=True)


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
            (Path(folder) / "openapi.json").write_bytes(reply.content)
            command = [
                Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--url", url,
                "--header", f"Authorization: Bearer {token}", "--exclude-path", "/api/events",
                "--exclude-checks", LEFT_OUT, "--max-response-time", "20", "--request-timeout", "30",
                "--max-redirects", "0", "--continue-on-failure", "--suppress-health-check", "all", *sys.argv[1:],
            ]  # fmt: skip
            hooks = {"SCHEMATHESIS_HOOKS": "api_hooks", "PYTHONPATH": str(Path(__file__).parent.resolve())}
            return subprocess.run(command, cwd=folder, env=os.environ | hooks | {"NO_PROXY": "127.0.0.1"}).returncode
    finally:
        daemon.terminate()
        daemon.join()


if __name__ == "__main__":
    sys.exit(main())
