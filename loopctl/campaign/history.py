"""What a run inherits: its own earlier runs, and a warm start from elsewhere."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from adapters.protocol import Declaration, units_differ
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.observations import observations_before
from loopctl.campaign.search import Search
from loopctl.problem import Observation
from loopctl.record.entries import Result
from loopctl.record.reader import Record
from loopctl.record.writer import RecordWriter
from surrogate.errors import InputError

_UNDO = "Undo that, or run the campaign in a new folder."


def check_continues(file: CampaignFile, record: Record) -> None:
    """Refuse a file under which the recorded shots would mean something else."""
    start = record.last("start")
    if start is None or record.next_shot_id() == 1:
        return
    before = start.body["settings"]
    _check_units(file, before, record.folder, _UNDO)
    for name in file.knobs.keys() - before["knobs"].keys() - before["constants"].keys():
        raise InputError(f"knobs.{name}: the shots in {record.folder} have no such knob. {_UNDO}")
    was, now = before["adapter"]["laser"], file.adapter.laser
    if bool(was) != bool(now):
        raise InputError(
            f"adapter: the shots in {record.folder} {'come' if was else 'do not come'} from the "
            f"virtual laser, and would mislead the search. {_UNDO}"
        )
    if was and now and (was["seed"], was["truth"]) != (now.seed, now.truth):
        raise InputError(
            f"The shots in {record.folder} come from another virtual laser (seed {was['seed']}, "
            f"truth {was['truth']!r}). {_UNDO}"
        )


def check_same_solver(adapter: Declaration, record: Record) -> None:
    """Refuse a simulator other than the one that gave the recorded results."""
    if not adapter.solver or not any(result.status == "ok" for result in record.results()):
        return
    events = (entry.body for entry in record.entries("event"))
    *_, before = {}, *(event["adapter"] for event in events if event["name"] == "connected")
    if (was := before.get("solver")) and not adapter.runs(was):
        raise InputError(
            f"The shots in {record.folder} come from {was!r}, but {adapter.name!r} now runs "
            f"{adapter.solver!r}: its code, deck or commands have changed. {_UNDO} If the results "
            f'stay the same, put same_as = "{was}" under [code] in the queue file.'
        )
    for name, value in (before.get("constants") or {}).items():
        if (now := (adapter.constants or {}).get(name, value)) != value:
            raise InputError(
                f"The shots in {record.folder} have {name} = {value:g}, not {now:g}. {_UNDO}"
            )


def _check_units(file: CampaignFile, before: dict[str, Any], folder: Path, cure: str) -> None:
    for section in ("knobs", "context", "outcomes"):
        for name, item in before[section].items():
            if units_differ(item["unit"], file.units.get(name, "")):
                raise InputError(
                    f"{section}.{name}: the shots in {folder} are in {item['unit']!r}, "
                    f"not {file.units[name]!r}. {cure}"
                )


def spectra_reinterpreted(file: CampaignFile, record: Record) -> bool:
    """Whether the outcomes taken from spectra must be taken again, by other definitions."""

    def definitions(settings: dict[str, Any]) -> object:
        derived = {name: item for name, item in settings["outcomes"].items() if item["spectrum"]}
        return derived, settings["diagnostic"]

    now = definitions(file.model_dump(mode="json"))
    earlier = (definitions(start.body["settings"]) for start in record.entries("start"))
    return file.derives_outcomes and any(then != now for then in earlier)


def import_warm_start(file: CampaignFile, record: RecordWriter, search: Search) -> None:
    """Copy the warm start's shots into the record, once, so that the record stands alone."""
    if file.warm_start is None or record.last("earlier", 1):
        return
    number = 0
    for number, seen in enumerate(_warm_start(Path(file.warm_start), file), 1):
        result = Result(
            number,
            "no_data" if seen.failed else "ok",
            dict(seen.setpoint),
            readback=dict(seen.readback or {}),
            context=dict(seen.context or {}),
            outcomes=dict(seen.outcomes),
            derived=search.derive(seen) if seen.spectrum is not None else {},
            saturated=list(seen.saturated),
            undetected=list(seen.undetected),
            **record.add_spectrum(seen.spectrum, seen.energy_mev),
        )
        record.add("earlier", result, number)
    if not number:
        raise InputError(f"warm_start: no shot in {file.warm_start} has these knobs and constants.")


def _warm_start(source: Path, file: CampaignFile) -> Iterator[Observation]:
    if source.is_dir():
        with Record(source) as earlier:
            if start := earlier.last("start"):
                _check_units(file, start.body["settings"], source, "Use the same unit.")
            yield from observations_before(earlier, 2**62, file, spectra=True)
    else:
        from loopctl.replay.log import observations_from

        yield from observations_from(source, file)
