"""CurveZMQ keys, and sockets that accept only the keys on their list."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq
import zmq.auth
from zmq.utils import z85

from adapters.protocol import MAX_REPLY_BYTES
from surrogate.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Keys:
    """One end's key pair, and the public keys of the far ends that it accepts."""

    public: bytes
    secret: bytes
    allowed: frozenset[bytes]

    def __repr__(self) -> str:
        return f"Keys(public={self.public!r})"

    @classmethod
    def load(cls, folder: Path | str) -> "Keys":
        folder = Path(folder)
        own = folder / "own.key_secret"
        allowed = sorted((folder / "allowed").glob("*.key"))
        if not own.is_file() or not allowed:
            raise InputError(
                f"{folder}: a folder of keys holds own.key_secret and allowed/*.key. "
                "Run `loopctl keys FOLDER`, and name FOLDER/adapter or FOLDER/loop."
            )
        public, secret = _read_certificate(own)
        if secret is None or zmq.curve_public(secret) != public:
            raise InputError(f"{own}: the secret key is missing or damaged. Make new keys.")
        return cls(public, secret, frozenset(_read_certificate(path)[0] for path in allowed))


def _read_certificate(path: Path) -> tuple[bytes, bytes | None]:
    try:
        pair = zmq.auth.load_certificate(path)
        if any(key is not None and len(z85.decode(key)) != 32 for key in pair):
            raise ValueError("wrong length")
    except (ValueError, KeyError, IndexError) as error:
        raise InputError(f"{path}: this is no key. Make one with `loopctl keys`.") from error
    return pair


def create_keys(folder: Path | str, loops: Sequence[str] = ("loop",)) -> dict[str, Path]:
    """Make a folder of keys for an adapter and for each loop, and introduce them to each other.

    Keys that exist are kept, so calling this again adds loops.
    """
    for name in loops:
        if name.casefold() == "adapter" or not re.fullmatch(r"\w[\w-]*", name):
            raise InputError(f"{name!r} cannot name a loop: use letters and digits, not 'adapter'.")
    homes = {name: Path(folder) / name for name in ("adapter", *loops)}
    public = {}
    for name, home in homes.items():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / "allowed").mkdir(exist_ok=True)
        own = home / "own.key_secret"
        if not own.exists():
            _write_certificate(own, *zmq.curve_keypair())
        public[name] = _read_certificate(own)[0]
    for name in loops:
        _write_certificate(homes["adapter"] / "allowed" / f"{name}.key", public[name])
        _write_certificate(homes[name] / "allowed" / "adapter.key", public["adapter"])
    return homes


def _write_certificate(path: Path, public: bytes, secret: bytes | None = None) -> None:
    """CZMQ's certificate format. pyzmq's writer would leave a secret readable by all."""
    text = f'curve\n    public-key = "{public.decode()}"\n'
    if secret:
        text += f'    secret-key = "{secret.decode()}"\n'
    with open(path, "w", encoding="ascii", opener=lambda p, f: os.open(p, f, 0o600)) as file:
        file.write(text)


def new_socket(
    context: zmq.Context[Any], kind: int, address: str, max_bytes: int
) -> zmq.Socket[bytes]:
    """A socket whose buffers are bounded."""
    socket: zmq.Socket[bytes] = context.socket(kind)
    socket.linger = 0
    socket.maxmsgsize = max_bytes
    socket.rcvhwm = 64
    socket.sndhwm = 1024
    socket.ipv6 = "[" in address
    return socket


def dial(context: zmq.Context[Any], address: str, keys: Keys | None) -> zmq.Socket[bytes]:
    """The loop's socket, on its way to an adapter."""
    if keys and len(keys.allowed) != 1:
        raise InputError("A loop's keys must allow one adapter: leave one file in allowed/.")
    socket = new_socket(context, zmq.DEALER, address, MAX_REPLY_BYTES)
    socket.reconnect_ivl = 50
    if keys:
        socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
        (socket.curve_serverkey,) = keys.allowed
    try:
        socket.connect(address)
    except zmq.ZMQError as error:
        socket.close()
        cure = "Give the adapter's host and port."
        raise InputError(f"Cannot connect to {address}: {error.strerror}. {cure}") from None
    return socket


class Doorkeeper:
    """Answers ZeroMQ's authentication requests (ZAP, RFC 27) from the adapter's own poll loop."""

    def __init__(self, guarded: zmq.Socket[bytes], keys: Keys) -> None:
        self._allowed = {z85.decode(key) for key in keys.allowed}
        self._warned = False
        self.socket: zmq.Socket[bytes] = guarded.context.socket(zmq.REP)
        self.socket.bind("inproc://zeromq.zap.01")
        guarded.curve_publickey, guarded.curve_secretkey = keys.public, keys.secret
        guarded.curve_server = True
        guarded.zap_domain = b"loopctl"

    def answer(self) -> None:
        version, request_id, _, address, _, mechanism, *credentials = self.socket.recv_multipart()
        known = mechanism == b"CURVE" and credentials[0] in self._allowed
        if not known and not self._warned:
            self._warned = True
            logger.warning("Refused an unknown key from %s.", address.decode())
        self.socket.send_multipart([version, request_id, b"200" if known else b"400", *[b""] * 3])
