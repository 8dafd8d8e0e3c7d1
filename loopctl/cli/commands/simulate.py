"""The command that runs a table of cases through the built-in solver."""

from pathlib import Path
from typing import Annotated

import typer

from loopctl.cli.app import app
from loopctl.cli.commands.queue import Scheduler, Workers
from loopctl.cli.output import JsonFlag, emit, progress_console
from surrogate.errors import InputError

_INTERRUPTED = 130


@app.command(rich_help_panel="Simulation")
def simulate(
    cases: Annotated[
        Path, typer.Argument(help="A table of a0, tau_fs, n0_nc, thickness_um and preplasma_um.")
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The table to write. Parquet keeps spectra.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="For every run.", show_default="the column 'seed', or 0")
    ] = None,
    refinement: Annotated[
        float, typer.Option(help="Divides cells and multiplies particles, to check convergence.")
    ] = 1.0,
    snapshots: Annotated[
        Path | None,
        typer.Option(help="A folder for each run's densities, fields and phase space, with plots."),
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Check the cases and say their cost. Run nothing.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: JsonFlag = False,
) -> None:
    """Run 1D PIC simulations. After Ctrl-C, the same command goes on."""
    from rich.progress import Progress

    from loopctl.simulation import CaseTable, describe_cost, simulate_table

    if estimate:
        costs_s = CaseTable(cases, seed, refinement).costs_s
        text = f"Runs: {len(costs_s)}. Estimated CPU time: {describe_cost(sum(costs_s))}."
        emit({"runs": len(costs_s), "estimated_cost_s": sum(costs_s)}, as_json, text)
        return
    if out is None:
        raise InputError("Name the table to write with -o OUT.csv, or ask for --estimate.")
    try:
        with Progress(console=progress_console, transient=True) as display:
            bar = display.add_task("Simulating", total=None)
            runs = simulate_table(
                cases,
                out,
                seed=seed,
                refinement=refinement,
                snapshots=snapshots,
                workers=workers,
                scheduler=scheduler,
                progress=lambda done, total: display.update(bar, completed=done, total=total),
            )
    except KeyboardInterrupt:
        text = f"Stopped. Any finished runs are in {out}, and the same command goes on."
        emit({"interrupted": True, "out": out}, as_json, text)
        raise typer.Exit(_INTERRUPTED) from None
    failed = int((runs["status"] != "ok").sum())
    cost_s = float(runs["cost_s"].sum()) if "cost_s" in runs else 0.0
    text = f"Wrote {out}: {len(runs) - failed} of {len(runs)} runs are good. All are 1D results."
    emit({"runs": len(runs), "failed": failed, "cost_s": cost_s, "out": out}, as_json, text)
    if failed:
        raise typer.Exit(1)
