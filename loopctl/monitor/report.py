"""A campaign's figures as one HTML file that opens with no network."""

from pathlib import Path

from loopctl.monitor.headline import Tile, read_headline
from loopctl.monitor.panels import Panels
from surrogate.figures.page import Section, check_page_name, write_page


def write_report(folder: Path | str, path: Path | str | None = None) -> Path:
    """Write `report.html` in a campaign's folder, or else `path`, and return where it is."""
    folder = Path(folder)
    path = Path(path or folder / "report.html")
    check_page_name(path)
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
