"""Calls to the running daemon's API, found through its state folder."""

import json
import os
import ssl
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import quote

from netreeve.app.places import ENDPOINT_FILE, default_state, token_file
from netreeve.model.errors import InputError

TIMEOUT = 60


class NotRunningError(InputError):
    """No daemon owns the state folder."""


class NoApiError(InputError):
    """The state folder is of a member of a cluster that is not its active controller."""


def state_folder(config: Path | None, state: Path | None) -> Path:
    if state or not config:
        return state or default_state()
    import tomllib

    try:  # only this key, so that a mistake elsewhere in the file cannot block a withdrawal
        named = tomllib.loads(config.read_text("utf-8-sig")).get("state")
    except (OSError, ValueError) as error:
        raise InputError(f"{config}: {getattr(error, 'strerror', None) or error}; pass --state instead") from None
    return config.parent / Path(str(named)).expanduser() if named else default_state()


def segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


class Client:
    """NETREEVE_URL and NETREEVE_TOKEN name another daemon or user."""

    def __init__(self, config: Path | None, state: Path | None) -> None:
        self.state = state_folder(config, state)

    def _endpoint(self) -> tuple[str, str, ssl.SSLContext | None]:
        url, token, context = os.environ.get("NETREEVE_URL"), os.environ.get("NETREEVE_TOKEN"), None
        if url and not token:
            raise InputError("NETREEVE_URL needs NETREEVE_TOKEN")
        try:
            if not url:
                from netreeve.store.files import is_owned

                endpoint = json.loads((self.state / ENDPOINT_FILE).read_text())
                if not is_owned(self.state):  # whoever has that port now must not get the token
                    raise FileNotFoundError
                if not (url := endpoint["url"]):
                    raise NoApiError(f"only the active controller answers. {self.state} is of {endpoint['role']}")
                if endpoint["certificate"]:  # trust exactly the daemon's own certificate, under any name
                    context = ssl.create_default_context(cafile=endpoint["certificate"])
                    context.check_hostname = False
                    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            return url, token or token_file(self.state, "operator").read_text().strip(), context
        except FileNotFoundError:
            raise NotRunningError(f"netreeve is not running with the state folder {self.state}; see --state") from None
        except OSError as error:
            raise InputError(f"cannot read {self.state}: {error.strerror}; run this as the daemon's user") from None

    def call(self, method: str, path: str, body: object = None) -> Any:
        url, token, context = self._endpoint()
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            url.rstrip("/") + path, data, {"Content-Type": "application/json"}, method=method
        )
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        handlers = [
            urllib.request.ProxyHandler({}),
            *([urllib.request.HTTPSHandler(context=context)] if context else []),
        ]
        try:
            with urllib.request.build_opener(*handlers).open(request, timeout=TIMEOUT) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            is_ours = error.headers.get_content_type() == "application/json"
            raise InputError(json.load(error).get("error") if is_ours else f"{url} answered {error.code}") from None
        except OSError as error:
            raise InputError(f"no answer from {url}: {getattr(error, 'reason', error)}") from None
