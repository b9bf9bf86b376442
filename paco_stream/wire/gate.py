"""Who may connect to the daemon, and who may control it."""

from pathlib import Path
from typing import Any

import zmq
from zmq.auth import load_certificates
from zmq.auth.thread import ThreadAuthenticator

from paco_stream.wire.keys import RIGHTS, load_key

_DOMAIN = "paco-stream"


class Gate:
    """Admits only the listed clients. The lists are read at each connection and command, so they can change."""

    def __init__(self, context: "zmq.Context[Any]", folder: Path) -> None:
        self._folder, self._keys = folder, load_key(folder / "server.key_secret")
        self._authenticator = ThreadAuthenticator(context)
        self._authenticator.configure_curve_callback(_DOMAIN, self)
        self._authenticator.start()

    def guard(self, socket: "zmq.Socket[bytes]") -> None:
        socket.curve_publickey, socket.curve_secretkey = self._keys
        socket.curve_server, socket.zap_domain = True, _DOMAIN.encode()

    def callback(self, domain: str, key: bytes) -> bool:
        """Called by the authenticator."""
        return any(self._has_right(key, right) for right in RIGHTS)

    def may_control(self, request: zmq.Frame) -> bool:
        return self._has_right(str(request.get("User-Id")).encode(), "control")

    def close(self) -> None:
        self._authenticator.stop()

    def _has_right(self, key: bytes, right: str) -> bool:
        try:
            return key in load_certificates(self._folder / right)
        except (OSError, ValueError):
            return False
