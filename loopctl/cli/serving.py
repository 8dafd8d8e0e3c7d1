"""What the `serve` commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopctl.cli.output import emit

if TYPE_CHECKING:
    from adapters.link.device import Device

Address = Annotated[
    str,
    typer.Option(help="Where to listen. Port 0 picks a free one. Beyond loopback, give --keys."),
]
Journal = Annotated[
    Path, typer.Option(help="The folder that keeps results until the campaign has stored them.")
]
Keys = Annotated[Path | None, typer.Option(help="This end's folder of keys, from `loopctl keys`.")]


def run_adapter(
    device: "Device", address: str, journal: Path, keys: Path | None, as_json: bool
) -> None:
    """Print the address once it is bound, then serve until Ctrl-C."""
    from adapters.link.server import serve

    def announce(bound: str) -> None:
        name = device.declaration.name
        result = {"address": bound, "name": name, "knobs": list(device.declaration.knobs)}
        emit(result, as_json, f"Serving {name} at {bound}. Ctrl-C stops.")

    serve(device, address, journal, keys, announce)
