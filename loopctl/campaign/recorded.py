"""The campaign that a record describes, with the folder's own copy of its model."""

from pathlib import Path

from loopctl.campaign.file import CampaignFile
from loopctl.record.entries import Entry
from loopctl.record.reader import Record
from surrogate.errors import InputError


def with_model(file: CampaignFile, folder: Path, model_hash: str | None) -> CampaignFile:
    """The campaign, with its own copy of a model as its prior."""
    if file.prior is None or model_hash is None:
        return file
    model = str((folder / "models" / model_hash).resolve())
    return file.model_copy(update={"prior": file.prior.model_copy(update={"model": model})})


def file_at(start: Entry, folder: Path) -> CampaignFile:
    """The campaign of the run that began with `start`."""
    file = CampaignFile.parse(start.body["settings"], str(folder))
    return with_model(file, folder, start.body["model_hash"])


def recorded_file(folder: Path) -> CampaignFile:
    """The campaign as last run."""
    with Record(folder) as record:
        start = record.last("start")
    if start is None:
        raise InputError(f"{folder} holds no shots yet. Run the campaign first.")
    return file_at(start, folder)
