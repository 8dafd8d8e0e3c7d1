"""`loopctl replay`."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from loopctl.cli.app import app
from loopctl.cli.output import JsonFlag, emit, split_names
from surrogate.errors import InputError


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Searching torch's and pandas's own objects for garbage costs a short replay a second."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@app.command(rich_help_panel="Campaigns")
@_rare_collections()
def replay(
    log: Annotated[Path, typer.Argument(help="A shot table, a history, or a campaign.")],
    maximize: Annotated[str | None, typer.Option(help="The outcome to maximise.")] = None,
    minimize: Annotated[str | None, typer.Option(help="The outcome to minimise.")] = None,
    knobs: Annotated[str | None, typer.Option(help="As A,B. By default, read off the log.")] = None,
    context: Annotated[
        str | None, typer.Option(help="Measured values to allow for, as A,B.")
    ] = None,
    prior: Annotated[str | None, typer.Option(help="A model's folder, or 'shipped'.")] = None,
    campaign: Annotated[
        Path | None, typer.Option(help="A campaign file, for its knobs, goals and prior.")
    ] = None,
    shot: Annotated[int | None, typer.Option(help="The recorded decision to explain.")] = None,
    seeds: Annotated[
        int | None, typer.Option(help="Runs of each other search. Default: 20, or 0 with --shot.")
    ] = None,
    shots: Annotated[int, typer.Option(help="Shots in each of those runs.")] = 30,
    seed: int = 0,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The report's folder. Default: LOG-replay.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say what a log shows, what other searches would have found, and why a shot was fired."""
    from loopctl.replay.replay import locate, replay_log
    from loopctl.replay.report import as_text, write_replay_report

    log = locate(log)
    folder = out or (log / "replay" if log.is_dir() else Path(f"{log.stem}-replay"))
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if folder.resolve() == log.resolve():  # a campaign's folder has a report of its own
        folder /= "replay"
    findings = replay_log(
        log,
        maximize,
        minimize=minimize,
        knobs=split_names(knobs),
        context=split_names(context) or (),
        prior=prior,
        campaign=campaign,
        shot=shot,
        seeds=seeds,
        shots=shots,
        seed=seed,
    )
    page = write_replay_report(findings, folder)
    text = f"{as_text(findings, one_shot=shot is not None)}\n\nReport: {page}"
    emit(findings.summary() | {"report": str(page)}, as_json, text)
