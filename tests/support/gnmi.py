"""A gNMI target of our own, built on the published protocol. No third-party one is packaged."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from pygnmi.spec.v080 import gnmi_pb2 as pb
from pygnmi.spec.v080 import gnmi_pb2_grpc


def certificate(folder, name="target"):
    key, chain = folder / f"{name}.key", folder / f"{name}.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=router -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", chain], check=True, capture_output=True)
    return key, chain


def path(text, **keys):
    """Keys go on the step named `interface`."""
    return pb.Path(elem=[pb.PathElem(name=step, key=keys if step == "interface" else {}) for step in text.split("/")])


class Target(gnmi_pb2_grpc.gNMIServicer):
    """Each sample, every port gains `rates[port]` packets a second of 900 bytes, and `flood[port]` of 64."""

    def __init__(self, folder, port=0):
        self.key, self.certificate = certificate(folder)
        self.rates, self.flood, self.requests, self.refuse = (
            {"eth0": 40_000, "eth1": 30_000, "eth2": 30_000},
            {},
            [],
            None,
        )
        self.port = port

    def __enter__(self):
        self._server = grpc.server(ThreadPoolExecutor(4))
        gnmi_pb2_grpc.add_gNMIServicer_to_server(self, self._server)
        credentials = grpc.ssl_server_credentials([(self.key.read_bytes(), self.certificate.read_bytes())])
        self.port = self._server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    def table(self, folder):
        """The settings of a learner that watches it."""
        (folder / "password").write_text("sesame")
        return f"""
[[learner.router]]
name = "edge"
protocol = "gnmi"
host = "127.0.0.1"
port = {self.port}
ca_file = "{self.certificate}"
password_file = "{folder}/password"
"""

    def Subscribe(self, requests, context):
        if dict(context.invocation_metadata()).get("password") != "sesame":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong password")
        wanted = next(requests).subscribe.subscription
        self.requests.append(["/".join(element.name for element in entry.path.elem) for entry in wanted])
        if self.refuse and any(self.refuse in text for text in self.requests[-1]):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"unknown element {self.refuse}")
        interval, at, totals = wanted[0].sample_interval, time.time_ns(), {port: [0, 0] for port in self.rates}
        while context.is_active():
            at += interval
            for port, total in totals.items():
                usual, flood = (rates.get(port, 0) * interval // 10**9 for rates in (self.rates, self.flood))
                total[:] = total[0] + usual + flood, total[1] + 900 * usual + 64 * flood
                values = {
                    f"{way}-{leaf}": value
                    for way in ("in", "out")
                    for leaf, value in zip(("unicast-pkts", "octets"), total, strict=True)
                }
                updates = [
                    pb.Update(path=path(f"counters/{leaf}"), val=pb.TypedValue(uint_val=value))
                    for leaf, value in values.items()
                ]
                prefix = path("interfaces/interface/state", name=port)
                yield pb.SubscribeResponse(update=pb.Notification(timestamp=at, prefix=prefix, update=updates))
            time.sleep(interval / 1e9)
