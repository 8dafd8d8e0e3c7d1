"""`loopctl serve laser`."""

from pathlib import Path
from typing import Annotated

import typer

from adapters.link.address import DEFAULT_ADDRESS
from loopctl.cli.app import serve
from loopctl.cli.output import JsonFlag
from loopctl.cli.serving import Address, Journal, Keys, run_adapter

Number = float | None


@serve.command()
def laser(
    address: Address = DEFAULT_ADDRESS,
    rate: Annotated[Number, typer.Option(help="Triggers a second; 0 is unpaced.")] = None,
    truth: Annotated[str | None, typer.Option(help="pic, analytic or live.")] = None,
    seed: Annotated[int | None, typer.Option(help="Picks the hidden offsets and noise.")] = None,
    scatter: Annotated[Number, typer.Option(help="Relative shot-to-shot noise.")] = None,
    dead_share: Annotated[Number, typer.Option(help="Share of shots that give nothing.")] = None,
    drift_um_per_shot: Annotated[Number, typer.Option(help="Wander of the focus.")] = None,
    spectrum_bins: Annotated[int | None, typer.Option(help="Report spectra too.")] = None,
    travel_s: Annotated[Number, typer.Option(help="Time to cross a knob's range.")] = None,
    shot_log: Annotated[Path | None, typer.Option(help="Append each shot to this file.")] = None,
    journal: Journal = Path("laser-journal"),
    keys: Keys = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve the virtual laser."""
    from adapters.laser.device import LaserDevice
    from loopctl.campaign.file import Laser

    options = {
        "rate_hz": rate,
        "truth": truth,
        "seed": seed,
        "scatter": scatter,
        "dead_share": dead_share,
        "drift_um_per_shot": drift_um_per_shot,
        "spectrum_bins": spectrum_bins,
        "travel_s": travel_s,
    }
    settings = Laser.parse({k: v for k, v in options.items() if v is not None}, "serve laser")
    run_adapter(LaserDevice(settings, shot_log), address, journal, keys, as_json)
