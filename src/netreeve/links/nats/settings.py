"""Where the cluster's NATS servers are, and how to be let in."""

import re
import ssl
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from netreeve.model.errors import InputError
from netreeve.model.paths import File


class ClusterSettings(Struct, frozen=True, forbid_unknown_fields=True):
    servers: Annotated[tuple[str, ...], Meta(min_length=1, max_length=16)]  # each as HOST:PORT
    name: Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9-]{0,31}\Z")] = "netreeve"  # of its subjects and streams
    partitions: Annotated[int, Meta(ge=1, le=64)] = 4  # the most detectors that can share the work
    replicas: Literal[1, 3, 5] | None = None  # of leases, journal and baselines; 3 if there are that many servers
    user: str | None = None
    password: str | None = None
    tls_ca: File | None = None  # else the system's authorities are trusted
    tls_certificate: File | None = None  # our own, if the servers ask for one
    tls_key: File | None = None

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]{1,5}", server) for server in self.servers):
            raise InputError(
                "each of `servers` is HOST:PORT, such as nats1.example.net:4222, with no scheme or password"
            )
        if bool(self.user) != bool(self.password) or bool(self.tls_certificate) != bool(self.tls_key):
            raise InputError("`user` goes with `password`, and `tls_certificate` with `tls_key`")
        if not self.is_local and not self.password and not self.tls_key:
            raise InputError("whoever can publish to NATS can propose rules: set `user` and `password`, or `tls_key`")

    @property
    def is_local(self) -> bool:
        return all(re.fullmatch(r"localhost|127\.[\d.]+|::1", urlsplit(f"//{s}").hostname or "") for s in self.servers)

    def tls(self) -> ssl.SSLContext | None:
        """Always, beyond loopback."""
        if self.is_local and not self.tls_ca and not self.tls_key:
            return None
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_certificate:
                context.load_cert_chain(self.tls_certificate, self.tls_key)
        except OSError as error:
            raise InputError(f"cluster: cannot load the TLS files: {error.strerror}") from None
        return context
