"""Other servers' findings, fetched from their API."""

import http.client
import ssl
import urllib.request
from pathlib import Path

import msgspec

from netreeve.app.clients.settings import Peer
from netreeve.model.errors import InputError
from netreeve.model.prefixes import parse_prefix
from netreeve.model.verdicts import ClientVerdict

TIMEOUT, MOST_BYTES, WIDEST = 5, 8 << 20, {4: 32, 6: 48}


def fetch(peer: Peer, latest_end: float) -> list[ClientVerdict]:
    """A peer can name only clients, and for no longer than our own verdicts last."""
    try:
        request = urllib.request.Request(peer.url.rstrip("/") + "/api/clients/findings")
        token = Path(peer.token_file).read_text().strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{peer.token_file} holds more than a token")
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        context = ssl.create_default_context()
        if peer.certificate:
            context.load_verify_locations(peer.certificate)
        opener = urllib.request.OpenerDirector()  # which takes no proxy, and follows no redirect
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=context))
        with opener.open(request, timeout=TIMEOUT) as response:
            if response.status != 200:
                raise InputError(f"it answered {response.status}")
            found = msgspec.json.decode(response.read(MOST_BYTES), type=list[ClientVerdict])
        for verdict in found:
            prefix = parse_prefix(verdict.client)
            if prefix.prefixlen < WIDEST[prefix.version]:
                raise InputError(f"{prefix} is wider than a client")
            verdict.until, verdict.source, verdict.spared = min(verdict.until, latest_end), "peer", None
            verdict.reason = f"found by {peer.url}: {verdict.reason[:200]}"
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"no findings from {peer.url}: {error}") from None
    return found
