"""Who may connect to the daemon, and who may control it."""

import contextlib
from pathlib import Path
from typing import Any

import zmq
from zmq.auth import load_certificate
from zmq.auth.thread import ThreadAuthenticator

from paco_stream.wire.keys import RIGHTS, load_key

_DOMAIN = "paco-stream"


class Gate:
    """Admits only the listed clients. The lists are read each time, so they can change."""

    def __init__(self, context: "zmq.Context[Any]", folder: Path) -> None:
        self._folder, self._keys = folder, load_key(folder / "server.key_secret")
        self._admitted: set[bytes] = set()
        self._authenticator = ThreadAuthenticator(context)
        self._authenticator.configure_curve_callback(_DOMAIN, self)
        self._authenticator.start()

    def guard(self, socket: "zmq.Socket[bytes]") -> None:
        socket.curve_publickey, socket.curve_secretkey = self._keys
        socket.curve_server, socket.zap_domain = True, _DOMAIN.encode()

    def callback(self, domain: str, key: bytes) -> bool:
        """Called by the authenticator, on its thread."""
        if is_listed := key in self._rights():
            self._admitted.add(key)
        return is_listed

    def right_of(self, request: zmq.Frame) -> str | None:
        return self._rights().get(str(request.get("User-Id")).encode())

    def forget_revoked(self) -> bool:
        """Whether a key that has connected has been revoked since the last call."""
        # A folder that is out of reach for a moment revokes no one.
        if not (self._admitted and (self._folder / "server.key_secret").exists()):
            return False
        revoked = self._admitted.copy() - self._rights().keys()
        self._admitted -= revoked
        return bool(revoked)

    def close(self) -> None:
        self._authenticator.stop()

    def _rights(self) -> dict[bytes, str]:
        rights = {}
        for right in RIGHTS:
            for path in (self._folder / right).glob("*.key"):
                # One bad file must not lock out the others.
                with contextlib.suppress(OSError, ValueError):
                    rights[load_certificate(path)[0]] = right
        return rights
