"""A campaign's figures as one HTML file that opens with no network."""

from pathlib import Path

from loopctl.monitor.headline import Tile, read_headline
from loopctl.monitor.panels import Panels
from surrogate.errors import InputError
from surrogate.figures.page import Section, write_page


def write_report(folder: Path | str, path: Path | str | None = None) -> Path:
    """Write `report.html` in a campaign's folder, or else `path`, and return where it is."""
    folder = Path(folder)
    path = Path(path or folder / "report.html")
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} cannot hold the report. Name a file that ends in .html.")
    headline, panels = read_headline(folder), Panels(folder)
    panels.refresh()
    state = f"{headline.state.capitalize()}. {headline.reason}"
    blocks: list[object] = [state, _facts(headline.tiles)]
    if headline.setting:
        blocks += ["The best setting:", _facts(headline.setting)]
    sections = [Section("Result", blocks), *panels.sections()]
    return write_page(path, f"Campaign {headline.name}", sections)


def _facts(tiles: list[Tile]) -> dict[str, str]:
    return {t.label: f"{t.value} {t.unit} {t.note and f'({t.note})'}".strip() for t in tiles}
