"""Where an adapter listens. Loopback may be plain; any other address needs keys."""

import ipaddress
import re
from urllib.parse import urlsplit

from surrogate.errors import InputError

DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
ANY_PORT = "tcp://127.0.0.1:0"


def checked_address(address: str, encrypted: bool) -> str:
    """The address in ZeroMQ's form. One that leaves this computer is refused without keys."""
    parts, port = None, None
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        port = parts.port
    except ValueError:
        pass
    host = (parts.hostname or "") if parts else ""
    plain = parts and parts.scheme == "tcp" and not parts.path and "@" not in parts.netloc
    if port is None or not plain or not re.fullmatch(r"[\w.:*-]+", host):
        raise InputError(f"{address!r} is no address. Write one like {DEFAULT_ADDRESS}.")
    host = "127.0.0.1" if host == "localhost" else host
    if not encrypted and not is_loopback(host):
        raise InputError(
            f"{address} is not on loopback, so the link must be encrypted. "
            "Run `loopctl keys FOLDER`, and give each end its folder of keys."
        )
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
