"""Commands that show a campaign: live in a browser, or as one file."""

from pathlib import Path
from typing import Annotated

import typer

from loopctl.campaign.campaign import Campaign
from loopctl.cli.app import app
from loopctl.cli.commands.campaign import PANEL, Folder
from loopctl.cli.output import JsonFlag, emit


@app.command(rich_help_panel=PANEL)
def watch(
    folder: Folder,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="8765 unless given; 0 picks a free one."),
    ] = None,
    browser: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Serve a live, read-only page of a campaign, on this computer only."""
    from loopctl.monitor import server

    def announce(url: str) -> None:
        emit({"url": url}, as_json, f"Watching {folder} at {url}  Ctrl-C ends the page only.")
        if browser:
            typer.launch(url)

    server.watch(Campaign(folder).folder, server.PORT if port is None else port, announce)


@app.command(rich_help_panel=PANEL)
def report(
    folder: Folder,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="By default, DIR/report.html.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a campaign's figures as one self-contained HTML file."""
    from loopctl.monitor.report import write_report

    path = write_report(Campaign(folder).folder, out)
    emit({"report": str(path)}, as_json, f"Wrote {path}.")
