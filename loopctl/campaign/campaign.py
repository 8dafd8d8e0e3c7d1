"""`Campaign`: all that the campaign commands do, from Python."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any, Self

from loopctl.campaign import control
from loopctl.monitor import DEFAULT_PORT
from loopctl.record.database import RECORD_FILE
from surrogate.errors import InputError
from surrogate.files import atomic_path

if TYPE_CHECKING:
    import pandas as pd

    from loopctl.campaign.loop import Watcher
    from loopctl.campaign.supervisor import Approve

logger = logging.getLogger(__name__)

DEMO_FOLDER = Path("demo-campaign")
_DEMO_FILE = "demo.toml"


class Campaign:
    """A campaign file and the folder that holds its record: `scan.toml` records to `scan/`.

    `path` may also be the folder or the record. Only `run` needs the file.
    """

    def __init__(self, path: Path | str, folder: Path | str | None = None) -> None:
        path = Path(path)
        path = path.parent if path.name == RECORD_FILE else path
        is_file = path.is_file() or (path.suffix.lower() == ".toml" and not path.is_dir())
        self.file = path if is_file else path.resolve().parent / f"{path.resolve().name}.toml"
        own_folder = path.with_suffix("") if is_file else path
        # The demo alone keeps its file inside its folder.
        if path.name == _DEMO_FILE and path.with_name(RECORD_FILE).exists():
            own_folder = path.parent
        elif not self.file.exists() and (path / _DEMO_FILE).exists():
            self.file = path / _DEMO_FILE
        self.folder = Path(folder or own_folder)
        self._overrides: dict[str, Any] = {}

    @classmethod
    def init(cls, path: Path | str, tables: Mapping[str, Any] | None = None) -> Self:
        """Write a campaign file: these tables, or else a commented one to start from."""
        path = Path(path)
        path = path / "campaign.toml" if path.suffix.lower() != ".toml" else path
        text = _template() if tables is None else _as_toml(tables, str(path))
        if path.exists() and (tables is None or path.read_bytes() != text.encode()):
            raise InputError(f"{path} is already there. Choose another name, or remove it.")
        with atomic_path(path) as partial:
            partial.write_bytes(text.encode())
        return cls(path)

    @classmethod
    def demo(cls, folder: Path | str = DEMO_FOLDER, seed: int | None = None) -> Self:
        """A campaign on the virtual laser. The seed also picks the laser's hidden offsets."""
        campaign = cls(Path(folder) / _DEMO_FILE, folder)
        if not campaign.file.exists():
            if (campaign.folder / RECORD_FILE).exists():
                raise InputError(f"{folder} holds another campaign. Choose another folder.")
            with atomic_path(campaign.file) as partial:
                partial.write_bytes(_template(seed or 0).encode())
        if seed is not None:
            campaign._overrides = {"seed": seed, "adapter.laser.seed": seed}
        return campaign

    def run(
        self,
        shots: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        approve: "Approve | None" = None,
        watcher: "Watcher | None" = None,
    ) -> dict[str, Any]:
        """Run or resume, and return the last status.

        `shots` replaces the file's budget, and `overrides` any of its keys, named like
        `stop.minutes`. `approve` is asked before each move. `watcher` is shown the status a few
        times a second.
        """
        from loopctl.campaign.file import CampaignFile
        from loopctl.campaign.run import run_campaign

        changes = {**self._overrides, "stop.shots": shots, **(overrides or {})}
        file = CampaignFile.read(self.file, changes)
        run_campaign(file, self.file, self.folder, approve, watcher)
        return self.status()

    def status(self) -> dict[str, Any]:
        """State, counts and the best setting, also while the campaign runs elsewhere."""
        return control.status(self.folder)

    def pause(self) -> dict[str, Any]:
        """Withdraw the shots not yet fired, and fire no more until `resume`."""
        return control.request(self.folder, "pause")

    def resume(self) -> dict[str, Any]:
        """Go on after a pause or an interlock."""
        return control.request(self.folder, "resume")

    def stop(self) -> dict[str, Any]:
        """Withdraw the shots not yet fired, and end the run."""
        return control.request(self.folder, "stop")

    def shots(self, spectra: bool = True) -> "pd.DataFrame":
        """A row for each shot."""
        from loopctl.record.table import shot_table

        return shot_table(self.folder, spectra)

    def export(self, path: Path | str) -> int:
        """Write the shots in the format that the suffix names, and return how many there are."""
        from surrogate.tables import keeps_arrays, write_table

        table = self.shots(spectra=keeps_arrays(path))
        if table.attrs["spectra_left_out"]:
            logger.info("%s leaves out the spectra. Write .parquet or .h5 to keep them.", path)
        write_table(table, Path(path))
        return len(table)

    def report(self, path: Path | str | None = None) -> Path:
        """Write the figures as one HTML file, by default `report.html` in the folder."""
        from loopctl.monitor.report import write_report

        return write_report(self.folder, path)

    def watch(self, port: int = DEFAULT_PORT, ready: Callable[[str], object] = print) -> None:
        """Serve the live page on loopback, until Ctrl-C. `ready` is told its address."""
        from loopctl.monitor.server import WatchServer

        with WatchServer(self.folder, port) as server, suppress(KeyboardInterrupt):
            ready(server.url)
            while True:
                time.sleep(3600)


def _template(seed: int = 0) -> str:
    text = Path(__file__).with_name("template.toml").read_text(encoding="utf-8")
    return Template(text).substitute(seed=seed)


def _as_toml(tables: Mapping[str, Any], source: str) -> str:
    import tomli_w

    from loopctl.campaign.file import CampaignFile

    checked = CampaignFile.parse(tables, source)
    return tomli_w.dumps(checked.model_dump(mode="json", exclude_unset=True, exclude_none=True))
