"""The commands that join a facility: keys, the contract check and the EPICS adapter."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from adapters.link.address import DEFAULT_ADDRESS
from loopctl.cli.app import app, serve
from loopctl.cli.output import JsonFlag, emit, split_names, split_setting
from loopctl.cli.serving import Address, Journal, Keys, run_adapter


@app.command(rich_help_panel="Adapters")
def keys(
    folder: Annotated[Path, typer.Argument(help="Where to put the keys.")] = Path("keys"),
    loops: Annotated[str, typer.Option(help="Who may run campaigns, such as ana,ben.")] = "loop",
    as_json: JsonFlag = False,
) -> None:
    """Make the keys that a link between two computers needs. Existing keys are kept."""
    from adapters.link.security import create_keys

    adapter, *others = (homes := create_keys(folder, split_names(loops) or ["loop"])).values()
    lines = [f"Copy {adapter} to the adapter's computer, and serve with --keys {adapter}"]
    lines += [f"Copy {home} to a campaign's computer, and name it as `keys`" for home in others]
    emit({"folders": homes}, as_json, "\n".join(lines))


@app.command(rich_help_panel="Adapters")
def check(
    address: Annotated[str, typer.Argument(help="The adapter's address.")] = DEFAULT_ADDRESS,
    fire: Annotated[
        bool,
        typer.Option(
            "--fire", help="Allow a few real shots, and illegal orders that must be refused."
        ),
    ] = False,
    at: Annotated[
        str | None,
        typer.Option(help="Where to fire, such as a=1,b=2.", show_default="where the knobs are"),
    ] = None,
    keys: Keys = None,
    shot_timeout_s: Annotated[float, typer.Option(min=0.1, help="The longest shot.")] = 120.0,
    as_json: JsonFlag = False,
) -> None:
    """Test an adapter against the protocol. Nothing moves or fires without --fire."""
    from adapters.link.contract import check_adapter

    findings = check_adapter(address, keys, fire, split_setting("--at", at), shot_timeout_s)
    counts = {
        verdict: sum(finding.verdict == verdict for finding in findings)
        for verdict in ("passed", "failed", "skipped")
    }
    lines = [f"{f.verdict:8}{f.rule}{f.detail and f' ({f.detail})'}" for f in findings]
    lines.append(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    emit({**counts, "checks": [asdict(finding) for finding in findings]}, as_json, "\n".join(lines))
    raise typer.Exit(1 if counts["failed"] else 0)


@serve.command()
def epics(
    file: Annotated[Path, typer.Argument(help="The TOML file that names the PVs.")],
    address: Address = DEFAULT_ADDRESS,
    journal: Journal = Path("epics-journal"),
    keys: Keys = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve a machine that EPICS controls."""
    from adapters.epics.device import EpicsDevice

    run_adapter(EpicsDevice(file), address, journal, keys, as_json)
