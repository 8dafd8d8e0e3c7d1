"""Commands that show a campaign: live in a browser, or as one file."""

from pathlib import Path
from typing import Annotated

import typer

from loopctl.campaign.campaign import Campaign
from loopctl.cli.app import app
from loopctl.cli.commands.campaign import PANEL, Folder
from loopctl.cli.output import JsonFlag, emit
from loopctl.monitor import DEFAULT_PORT


@app.command(rich_help_panel=PANEL)
def watch(
    folder: Folder,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    browser: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Serve a live, read-only page of a campaign, on this computer only."""

    def announce(url: str) -> None:
        emit({"url": url}, as_json, f"Watching {folder} at {url}  Ctrl-C ends the page only.")
        if browser:
            typer.launch(url)

    Campaign(folder).watch(port, announce)


@app.command(rich_help_panel=PANEL)
def report(
    folder: Folder,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="By default, DIR/report.html.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a campaign's figures as one self-contained HTML file."""
    path = Campaign(folder).report(out)
    emit({"report": str(path)}, as_json, f"Wrote {path}.")
