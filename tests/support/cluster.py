"""Three NATS servers, two of each role and a router, each on a host of its own, with TLS and a password."""

import contextlib
import json
import shutil
import socket
import subprocess
import time

from netreeve.lab.exporter import Exporter
from netreeve.lab.traffic import dns_amplification, resolver, sample, web_server
from netreeve.model.flows import SECOND
from support.bgp import Bird
from support.daemon import Running
from support.machine import Namespace, Sender, require, require_namespaces, wait_for

NATS, ROLES = ("nats1", "nats2", "nats3"), ("collector", "detector", "controller")
MEMBERS = tuple(f"{role}{number}" for role in ROLES for number in (1, 2))
ADDRESS = {name: f"10.77.0.{number}" for number, name in enumerate(("router", *NATS, *MEMBERS, "alone"), 1)}
PREFIXES = "".join(f'[[protect]]\nprefix = "198.{18 + n}.0.0/16"\npartition = {n}\n' for n in (0, 1))
VICTIMS = [f"198.{18 + number % 2}.{number}.10" for number in range(24)]
RULES_A_FLOOD = 2  # for the answers and for their later fragments; they can come a moment apart
SERVER = """
server_name: {name}
listen: {address}:4222
http: 127.0.0.1:8222
jetstream {{ store_dir: "{folder}/{name}" }}
authorization {{ user: netreeve, password: sesame-sesame }}
tls {{ cert_file: "{folder}/tls.crt", key_file: "{folder}/tls.key" }}
cluster {{
  name: netreeve, listen: {address}:6222, routes: [{routes}]
  tls {{ cert_file: "{folder}/tls.crt", key_file: "{folder}/tls.key", ca_file: "{folder}/tls.crt" }}
}}
"""


class Cluster:
    def __init__(self, folder, stack, protect=PREFIXES, acting=True):
        require_namespaces()
        require("nats-server", "openssl", "nft", "curl")
        self.folder, self._stack, self._protect, self._acting = folder, stack, protect, acting
        self.hosts = {name: stack.enter_context(Namespace()) for name in ADDRESS}
        self.members, self._servers, self._stops, self.events = {}, {}, {}, []
        self.router = self.hosts["router"]
        self.router.run("ip link add lan up type bridge")
        self.router.run(f"ip address add {ADDRESS['router']}/24 dev lan")
        for name, host in list(self.hosts.items())[1:]:
            self.router.run(f"ip link add {name} up master lan type veth peer name eth0 netns {host.name}")
            host.run(f"ip address add {ADDRESS[name]}/24 dev eth0")
            host.run("ip link set eth0 up")
        names = ",".join(f"IP:{ADDRESS[name]}" for name in NATS)
        command = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -days 1 -subj /CN=nats -addext"
        )
        subprocess.run([*command.split(), f"subjectAltName={names}"], cwd=folder, check=True, capture_output=True)
        stack.callback(lambda: [self.kill(name) for name in list(self._stops)])
        if acting:
            self.bird = stack.enter_context(self._bird().running(self.router.prefix))
        for name in (*NATS, *MEMBERS):
            self.start(name)
        self.wait_until_whole()

    def _bird(self):
        channel = "flow4 { table tflow4; import all; export none; };"
        sessions = (
            f"protocol bgp {name} {{ local {ADDRESS['router']} as 64496; neighbor {ADDRESS[name]} as 64496;"
            f" passive on; graceful restart aware; error wait time 1, 1; {channel} }}"
            for name in MEMBERS[-2:]
        )
        (self.folder / "bird").mkdir()
        return Bird(self.folder / "bird", "\n".join(sessions))

    def settings(self, name, flows):
        text = f"""{self._protect}
[flows]
listen = ["{ADDRESS[name]}:2055"]
{flows}
[[exporter]]
prefix = "10.77.0.0/24"
"""
        if name != "alone":
            text += f"""[cluster]
servers = {json.dumps([f"{ADDRESS[server]}:4222" for server in NATS])}
user = "netreeve"
password = "sesame-sesame"
tls_ca = "{self.folder}/tls.crt"
"""
        if self._acting and name.startswith("controller"):
            text += f"""[modes]
ddos = "auto"
[nftables]
enabled = true
[bgp]
local_as = 64496
router_id = "{ADDRESS[name]}"
[[bgp.peer]]
address = "{ADDRESS["router"]}"
local_address = "{ADDRESS[name]}"
peer_as = 64496
families = [4]
"""
        return text

    def start(self, name, flows=""):
        self._stops[name] = stop = contextlib.ExitStack()
        if name in NATS:
            routes = ", ".join(f"nats://{ADDRESS[other]}:6222" for other in NATS)
            config = self.folder / f"{name}.conf"
            config.write_text(SERVER.format(name=name, address=ADDRESS[name], folder=self.folder, routes=routes))
            command = ["nats-server", "-c", config, "-l", self.folder / f"{name}.log"]
            self._servers[name] = stop.enter_context(self.hosts[name].start(command))
            return
        (folder := self.folder / name).mkdir(exist_ok=True)
        # A controller runs nft every second that it acts, so this says who acted when.
        (folder / "nft").write_text(f'#!/bin/sh\necho {name} >>{self.folder}/acts\nexec {shutil.which("nft")} "$@"\n')
        (folder / "nft").chmod(0o755)
        arguments = ["--role", name[:-1]] if name != "alone" else []
        running = Running(folder, self.settings(name, flows), self.hosts[name], arguments, programs=folder)
        self.members[name] = stop.enter_context(running)
        self.events.append(running.events)

    def process(self, name):
        return self._servers[name] if name in NATS else self.members[name].process

    def kill(self, name):
        self.process(name).kill()
        self._stops.pop(name).close()

    def stop(self, name):
        self._stops.pop(name).close()

    def cut(self, name):
        """Silently: its link stays up, and nothing answers."""
        self.router.run(f"ip link set {name} nomaster")

    def mend(self, name):
        self.router.run(f"ip link set {name} master lan") if name in self._stops else self.start(name)

    def acting(self):
        said = {name: self.members[name].seen("role") for name in MEMBERS[-2:] if name in self._stops}
        return [name for name, roles in said.items() if roles and roles[-1]["active"]]

    def ask(self, path):
        """The API of the controller that acts."""
        name = wait_for(self.acting, 60)[0]
        member = self.members[name]
        header = f"Authorization: Bearer {(member.state / 'viewer.token').read_text().strip()}"
        url = f"{member.seen('role', active=True)[-1]['api']}/api/{path}"
        return json.loads(
            self.hosts[name].run(["curl", "-s", "--noproxy", "*", "-H", header, url], check=False) or "null"
        )

    def _streams(self, server):
        found = self.hosts[server].run(["curl", "-s", "--noproxy", "*", "127.0.0.1:8222/jsz?streams=1"], check=False)
        accounts = json.loads(found or "{}").get("account_details", [])
        return {
            stream["name"]: stream["cluster"] for account in accounts for stream in account.get("stream_detail", [])
        }

    def leader(self, stream="KV_netreeve-leases"):
        """The NATS server that leads a stream, if the others have caught up with it."""
        for server in NATS:
            group = self._streams(server).get(stream, {})
            if group.get("leader") == server and sum(replica["current"] for replica in group.get("replicas", [])) == 2:
                return server
        return None

    def wait_until_whole(self):
        def is_whole():
            if len(self.acting()) != 1 or not (status := self.ask("status")):
                return False
            ours = status["engines"]["ddos"]
            return (
                (ours["collectors"], ours["detectors"], ours["standbys"]) == (2, 2, 1)
                and ours["partitions_watched"] == ours["partitions"]
                and not any(actuator["problem"] for actuator in status["actuators"])
                and self.leader()
                and self.leader("netreeve-log")
            )

        wait_for(is_whole, 150, 0.5)

    def most_needed(self, kind, partition=0):
        """Of a kind of host, the one whose loss hurts most."""
        if kind == "detector":
            return self.ask("status")["engines"]["ddos"][f"partition {partition}"].split("/")[-2]
        if kind == "nats":
            return wait_for(lambda: self.leader("netreeve-log" if partition else "KV_netreeve-leases"))
        return self.acting()[0] if kind == "controller" else f"collector{1 + partition}"

    def filters(self):
        """What the router holds, from either controller: each rule's text, by its victim."""
        rules = {
            line.partition("}")[0] for line in self.bird.ask("show route table tflow4").splitlines() if "dst" in line
        }
        return {victim: found for victim in VICTIMS if (found := {rule for rule in rules if f"dst {victim}/" in rule})}

    def turns(self):
        """The controllers in the order in which they acted."""
        names = (self.folder / "acts").read_text().split()
        return [name for name, before in zip(names, [None, *names], strict=False) if name != before]


class Router(Sender):
    """Exports everyday traffic and the floods in `self.floods` to both collectors, until the block ends."""

    def __init__(self, cluster):
        super().__init__()
        self._socket = cluster.router.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._normal = [stream for victim in VICTIMS for stream in (web_server(victim, 1500), resolver(victim, 1000))]
        self.floods = {}

    def flood(self, victim):
        self.floods = self.floods | {victim: dns_amplification(victim, 60_000, 0)}

    def run(self):
        exporter, start, step = Exporter("sflow"), time.time(), 0
        while not self.over:
            flows = sample([*self._normal, *self.floods.values()], start, step / 4, (step := step + 1) / 4, 200)
            for due, payload in exporter.export(flows):
                time.sleep(max(due / SECOND - time.time(), 0))
                for name in MEMBERS[:2]:
                    with contextlib.suppress(OSError):
                        self._socket.sendto(payload, (ADDRESS[name], 2055))
        self._socket.close()


def survive(cluster, router, kind, fault, patience=45):
    """Break a host as a new flood starts. Returns the seconds until the router filters that flood too."""
    victim = VICTIMS[len(router.floods)]
    name, before = cluster.most_needed(kind, len(router.floods) % 2), cluster.filters()
    getattr(cluster, fault)(name)
    began = time.monotonic()
    router.flood(victim)

    def is_filtered():
        now = cluster.filters()
        changed = {old: (before[old], now.get(old)) for old in before if now.get(old) != before[old]}
        assert not changed, f"the {fault} of {name} changed rules: {changed}"
        return len(now.get(victim, ())) >= RULES_A_FLOOD

    wait_for(is_filtered, patience)
    seconds = time.monotonic() - began
    cluster.mend(name)
    cluster.wait_until_whole()
    assert is_filtered()
    return seconds


def check_record(cluster, router, takeovers):
    """Nothing is lost or doubled, and the controllers took turns."""
    incidents, filters = cluster.ask("incidents"), cluster.filters()
    assert sorted(incident["target"] for incident in incidents) == sorted(f"{victim}/32" for victim in router.floods)
    for incident in incidents:
        assert incident["ended_at"] is None
        assert {rule["state"] for rule in incident["rules"]} == {"active"}
        assert len(incident["rules"]) == len(filters[incident["target"].removesuffix("/32")])
    claims = sum(event["event"] == "role" and event["active"] for events in cluster.events for event in events)
    assert takeovers <= len(cluster.turns()) - 1 < claims
