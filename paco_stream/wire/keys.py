"""CURVE keys.

A keys folder holds server.key_secret, and the public key of each client in watch/ or control/. A client's own file has
its secret key, and the server's public one.
"""

import os
import re
from pathlib import Path

import zmq
from zmq.auth import create_certificates, load_certificate

from paco_stream.errors import InputError

RIGHTS = ("watch", "control")
_SERVER_KEY = re.compile(r"^\s*server-key = (\S{40})\s*$", re.MULTILINE)


def make_server_key(folder: Path) -> bool:
    """With the client key `local`, for commands on the daemon's own machine. False if the folder has one already."""
    if (folder / "server.key_secret").exists():
        return False
    _create(folder, "server", {})
    make_client_key(folder, "local", "control")
    return True


def make_client_key(folder: Path, name: str, right: str) -> Path:
    """Returns the secret file, which the daemon does not need."""
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name):
        raise InputError(f"{name!r} is not a name of letters, digits, - and _")
    if any(
        path.exists() for path in (folder / f"{name}.key_secret", *(folder / each / f"{name}.key" for each in RIGHTS))
    ):
        raise InputError(f"{folder} has a key named {name} already")
    _create(folder, name, {"server-key": load_key(folder / "server.key_secret")[0].decode()})
    (folder / right).mkdir(exist_ok=True)
    (folder / f"{name}.key").rename(folder / right / f"{name}.key")
    return folder / f"{name}.key_secret"


def clients(folder: Path) -> dict[str, str]:
    """The right of each, by name."""
    return {path.stem: right for right in RIGHTS for path in sorted((folder / right).glob("*.key"))}


def connect(socket: "zmq.Socket[bytes]", address: str, key: Path | None) -> None:
    """A daemon that listens on all addresses is reached on this machine's."""
    if key:
        socket.curve_publickey, socket.curve_secretkey = load_key(key)
        if not (server := _SERVER_KEY.search(key.read_text("ascii", "replace"))):
            raise InputError(f"{key} is not a client's key from `paco-stream keys NAME`")
        socket.curve_serverkey = server[1].encode()
    socket.connect(address.replace("//0.0.0.0:", "//127.0.0.1:"))


def _create(folder: Path, name: str, metadata: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Made empty first, so that the secret is never readable by others.
    os.close(os.open(folder / f"{name}.key_secret", os.O_CREAT | os.O_EXCL, 0o600))
    create_certificates(folder, name, metadata)


def load_key(path: Path) -> tuple[bytes, bytes]:
    try:
        public, secret = load_certificate(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "none is there"
        raise InputError(f"cannot read the key {path} ({cause}): `paco-stream keys` makes keys") from None
    if secret is None or len(public) != 40 or len(secret) != 40:
        raise InputError(f"{path} has no secret key: give the file that ends in .key_secret")
    return public, secret
