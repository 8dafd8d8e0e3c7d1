"""Commands that run, steer and inspect a campaign."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopctl.campaign.campaign import DEMO_FOLDER, Campaign
from loopctl.cli.app import app
from loopctl.cli.display import describe_setting, describe_status, live_status
from loopctl.cli.output import JsonFlag, emit

if TYPE_CHECKING:
    from loopctl.problem import Decision

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A campaign's folder, or its file.")]
Shots = Annotated[int | None, typer.Option(min=1, help="The budget, earlier runs included.")]
PANEL = "Campaigns"


@app.command(rich_help_panel=PANEL)
def demo(
    shots: Shots = None,
    rate: Annotated[float | None, typer.Option(min=0, help="Shots a second; 0 is unpaced.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Also picks the hidden offsets.")] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="The campaign's folder.")] = DEMO_FOLDER,
    as_json: JsonFlag = False,
) -> None:
    """Run a campaign on the virtual laser. The same command resumes it."""
    campaign = Campaign.demo(out, seed)
    with live_status(redraw=True) as watcher:
        status = campaign.run(shots, {"adapter.laser.rate_hz": rate}, watcher=watcher)
    _show(status | {"report": str(campaign.report())}, as_json)


@app.command(rich_help_panel=PANEL)
def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("campaign.toml"),
    as_json: JsonFlag = False,
) -> None:
    """Write a commented campaign file to start from."""
    file = Campaign.init(path).file
    emit({"file": str(file)}, as_json, f"Wrote {file}. Edit it, then: loopctl run {file}")


@app.command(rich_help_panel=PANEL)
def run(
    file: Annotated[
        Path, typer.Argument(metavar="CAMPAIGN.toml", help="As `loopctl init` writes.")
    ],
    shots: Shots = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="The campaign's folder. By default, named like the file."),
    ] = None,
    supervised: Annotated[bool, typer.Option("--supervised", help="Ask before each move.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a campaign, or resume it. Ctrl-C stops it cleanly."""
    from loopctl.campaign.file import CampaignFile

    campaign = Campaign(file, out)
    settings = CampaignFile.read(campaign.file)
    supervised |= settings.safety.supervised

    def ask(decision: "Decision") -> bool:
        move = describe_setting(decision.setpoint, settings.units)
        typer.echo(f"Move to {move}, and fire? [y/N] ", nl=False, err=True)
        # Unbuffered: a thread left waiting on sys.stdin aborts the interpreter at its exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keyboard:
            if not (line := keyboard.readline()):
                raise EOFError
        return line.strip().lower() in (b"y", b"yes")

    with live_status(redraw=not supervised) as watcher:
        status = campaign.run(shots, approve=ask if supervised else None, watcher=watcher)
    _show(status, as_json)


@app.command(rich_help_panel=PANEL)
def status(folder: Folder, as_json: JsonFlag = False) -> None:
    """Show a campaign's state, counts and best setting."""
    _show(Campaign(folder).status(), as_json)


@app.command(rich_help_panel=PANEL)
def pause(folder: Folder, as_json: JsonFlag = False) -> None:
    """Withdraw the shots not yet fired, and wait."""
    _show(Campaign(folder).pause(), as_json)


@app.command(rich_help_panel=PANEL)
def resume(folder: Folder, as_json: JsonFlag = False) -> None:
    """Go on after a pause or an interlock."""
    _show(Campaign(folder).resume(), as_json)


@app.command(rich_help_panel=PANEL)
def stop(folder: Folder, as_json: JsonFlag = False) -> None:
    """Withdraw the shots not yet fired, and end the run."""
    _show(Campaign(folder).stop(), as_json)


@app.command(rich_help_panel=PANEL)
def export(
    folder: Folder,
    out: Annotated[Path, typer.Option("--out", "-o", help="A .csv, .xlsx, .parquet or .h5 file.")],
    as_json: JsonFlag = False,
) -> None:
    """Write the record as a table, with a row for each shot."""
    shots = Campaign(folder).export(out)
    emit({"shots": shots, "file": str(out)}, as_json, f"Wrote {shots} shots to {out}.")


def _show(status: Mapping[str, Any], as_json: bool) -> None:
    emit(status, as_json, describe_status(status))
