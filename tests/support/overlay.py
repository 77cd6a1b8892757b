"""Five overlay nodes in namespaces: a reaches z by b, or by c and d. Static routes lead by b."""

import contextlib
import json
import socket
import subprocess
import threading
import time

from netreeve.links.agents.keys import key_text, new_key
from support.daemon import NETREEVE
from support.machine import Namespace, wait_for

LINKS = [("a", "b"), ("b", "z"), ("a", "c"), ("c", "d"), ("d", "z")]
SITES = {"a": "10.1.0.1", "z": "10.2.0.1"}
BY_B, BY_C = ["a", "b", "z"], ["a", "c", "d", "z"]


def key_file(folder):
    path = folder / "overlay.keys"
    path.touch(0o600)
    path.write_bytes(key_text([new_key()]))
    return path


def table(folder, links, addresses, prefixes, extra="", tail=""):
    names = sorted({name for link in links for name in link})
    text = f'[overlay]\nkey_file = "{key_file(folder)}"\n{extra}\n'
    text += "".join(f'[[overlay.node]]\nname = "{n}"\nprefixes = {prefixes.get(n, [])}\n' for n in names)
    text += "".join(
        f"[[overlay.link]]\nnodes = {list(k)}\naddresses = {a}\n" for k, a in zip(links, addresses, strict=True)
    )
    return text + tail


class Agent:
    def __init__(self, stack, space, config, name):
        command = [*NETREEVE, "agent", "--json", "--config", config, "--node", name, "--state", config.parent / name]
        self.process = stack.enter_context(space.start(command, stdout=subprocess.PIPE))
        self.events = []
        reader = threading.Thread(target=lambda: [self.events.append(json.loads(x)) for x in self.process.stdout])
        reader.start()
        stack.callback(lambda: (self.process.kill(), reader.join()))

    def seen(self, event):
        return [e for e in self.events if e["event"] == event]

    def path(self, traffic_class="default"):
        return next((e["path"] for e in reversed(self.seen("route")) if e["class"] == traffic_class), [])


class Lab:
    def __init__(self, stack, folder, static_routes=True):
        self.stack, self.config = stack, folder / "overlay.toml"
        self.spaces = {name: stack.enter_context(Namespace()) for name in "abcdz"}
        self.addresses = [[f"10.0.{number}.1", f"10.0.{number}.2"] for number in range(len(LINKS))]
        for space in self.spaces.values():
            space.run(["sh", "-c", "cd /proc/sys/net/ipv4; echo 1 > ip_forward; echo 0 | tee conf/*/rp_filter"])
        for (one, other), (near, far) in zip(LINKS, self.addresses, strict=True):
            self.spaces[one].link(f"to-{other}", f"{near}/24", self.spaces[other], f"to-{one}", f"{far}/24")
        self.witness = stack.enter_context(self.spaces["z"].start(["sleep", "3600"])).pid  # to read counters by
        for name, address in SITES.items():
            self.spaces[name].run(f"ip address add {address}/32 dev lo")
        routes = {"a": ["default via 10.0.0.2"], "z": ["default via 10.0.1.1"], "c": ["default via 10.0.2.1"]}
        routes |= {"b": ["10.2.0.0/24 via 10.0.1.2", "default via 10.0.0.1"], "d": ["default via 10.0.4.2"]}
        for name in routes if static_routes else ():
            for route in routes[name]:
                self.spaces[name].run(f"ip route add {route}")

    def settings(self, extra='steer = "any"', tail=""):
        prefixes = {name: [address[:-1] + "0/24"] for name, address in SITES.items()}
        self.config.write_text(text := table(self.config.parent, LINKS, self.addresses, prefixes, extra, tail))
        return text

    def start(self):
        self.agents = {name: Agent(self.stack, space, self.config, name) for name, space in self.spaces.items()}
        wait_for(lambda: all(agent.seen("ready") for agent in self.agents.values()), 60)

    def arrived_by(self, path):
        """Bytes into z from this path, by its interface's counter."""
        with open(f"/proc/{self.witness}/net/dev") as counters:  # noqa: PTH123
            return next(int(line.split()[1]) for line in counters if line.split()[0] == f"to-{path[-2]}:")

    def last_hop(self, path):
        """The far link, of which the source learns only from others."""
        return self.spaces[path[-2]]

    @contextlib.contextmanager
    def lossy(self, path, percent):
        """Packets vanish on their way into z, with no word to the sender."""
        chain = f'chain c {{ type filter hook prerouting priority -300; iifname "to-{path[-2]}" numgen random mod 100 <= {percent - 1} drop; }}'
        self.spaces["z"].run("nft -f -", f"table inet fault {{\n{chain}\n}}")
        yield
        self.spaces["z"].run("nft delete table inet fault")

    @contextlib.contextmanager
    def narrow(self, path, rate):
        self.last_hop(path).run(f"tc qdisc add dev to-z root tbf rate {rate} burst 16k latency 50ms")
        yield
        self.last_hop(path).run("tc qdisc del dev to-z root")


class Transfer:
    """One TCP connection from a to z, at up to 40 Mbit/s."""

    def __init__(self, lab):
        self.arrived_by, self.received = lab.arrived_by, 0
        listener = lab.stack.enter_context(lab.spaces["z"].socket())
        listener.bind((SITES["z"], 0))
        listener.listen()
        self._sender = lab.stack.enter_context(lab.spaces["a"].socket())
        self._sender.bind((SITES["a"], 0))
        self._sender.settimeout(10)
        self._sender.connect(listener.getsockname())
        self._receiver = lab.stack.enter_context(listener.accept()[0])
        for work in (self._send, self._receive):
            threading.Thread(target=work, daemon=True).start()
        lab.stack.callback(self.stop)

    def stop(self):
        for sock in (self._sender, self._receiver):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def _send(self):
        self._sender.settimeout(None)
        with contextlib.suppress(OSError):
            while True:
                self._sender.sendall(bytes(50_000))
                time.sleep(0.01)

    def _receive(self):
        with contextlib.suppress(OSError):
            while chunk := self._receiver.recv(1 << 20):
                self.received += len(chunk)

    def path(self):
        before = [self.arrived_by(path) for path in (BY_B, BY_C)]
        wait_for(lambda: self.arrived_by(BY_B) + self.arrived_by(BY_C) > sum(before) + 300_000)
        return BY_B if self.arrived_by(BY_B) - before[0] > self.arrived_by(BY_C) - before[1] else BY_C

    def seconds_to_reach(self, path, most):
        """Until 100 kB more than probes explain have come by this path; None if that takes longer than `most`."""
        start, before = time.monotonic(), self.arrived_by(path)
        while (spent := time.monotonic() - start) < most:
            if self.arrived_by(path) - before > 100_000 + 32_000 * spent:
                return spent
            time.sleep(0.005)
        return None
