"""A report as one HTML file that opens with no network."""

import html
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from surrogate.errors import InputError
from surrogate.figures.style import BLUE, FONT, INK
from surrogate.files import atomic_path

# By default plotly offers a button that uploads a figure's data to its cloud.
PLOT_CONFIG = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
STYLE_SHEET = f"""
body {{ font: 15px/1.5 {FONT}; color: {INK}; background: white; max-width: 1100px;
       margin: 2rem auto; padding: 0 1rem; }}
h1 {{ font-size: 1.7rem; margin-bottom: .4rem; }}
h2 {{ font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #d8dee4; }}
p {{ max-width: 80ch; }}
nav a {{ color: {BLUE}; margin-right: 1rem; display: inline-block; text-decoration: none; }}
.table {{ overflow-x: auto; margin: 1rem 0; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #e8eaed; }}
th:first-child, td:first-child, .words {{ text-align: left; }}
.facts {{ display: flex; flex-wrap: wrap; gap: .7rem; margin: 1rem 0; }}
.facts div {{ background: #f4f6f8; border-radius: 6px; padding: .5rem .9rem; }}
.facts dt {{ font-size: .8rem; color: #57606a; }}
.facts dd {{ margin: 0; font-size: 1.15rem; font-weight: 600; }}
"""


@dataclass(frozen=True)
class Section:
    """A heading and its blocks.

    A block is a paragraph (str), a plotly figure, a table (DataFrame, shown without its index) or
    a row of headline figures (a mapping of label to value).
    """

    title: str
    blocks: Sequence[Any]


def format_value(value: object) -> str:
    """A cell as plain text: four significant figures, and a dash for what is missing."""
    if value is None or value is pd.NA or value != value:
        return "\N{EN DASH}"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{float(value):.0f}" if 1e4 <= abs(float(value)) < 1e6 else f"{float(value):.4g}"
    return str(value)


def _text(value: object) -> str:
    return html.escape(format_value(value))


def _holds_words(column: "pd.Series") -> bool:
    return any(isinstance(cell, str) and cell[:1].isalpha() for cell in column)


def render_block(block: Any) -> str:
    """One block as HTML. All text is escaped."""
    if isinstance(block, go.Figure):
        return str(block.to_html(full_html=False, include_plotlyjs=False, config=PLOT_CONFIG))
    if isinstance(block, pd.DataFrame):
        styles = [' class="words"' * _holds_words(column) for _, column in block.items()]

        def row_of(tag: str, cells: Iterable[object]) -> str:
            pairs = zip(styles, cells, strict=True)
            joined = "".join(f"<{tag}{style}>{_text(cell)}</{tag}>" for style, cell in pairs)
            return f"<tr>{joined}</tr>"

        rows = "".join(row_of("td", row) for row in block.itertuples(index=False))
        return f'<div class="table"><table>{row_of("th", block.columns)}{rows}</table></div>'
    if isinstance(block, Mapping):
        facts = (f"<div><dt>{_text(k)}</dt><dd>{_text(v)}</dd></div>" for k, v in block.items())
        return f'<dl class="facts">{"".join(facts)}</dl>'
    return f"<p>{_text(block)}</p>"


def render_page(title: str, sections: Iterable[Section]) -> str:
    """The whole page, with plotly's script inside it."""
    links, body = [], []
    for number, section in enumerate(sections):
        links.append(f'<a href="#section-{number}">{_text(section.title)}</a>')
        body.append(f'<h2 id="section-{number}">{_text(section.title)}</h2>')
        body.extend(render_block(block) for block in section.blocks)
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{_text(title)}</title>'
        f"<style>{STYLE_SHEET}</style><script>{get_plotlyjs()}</script></head>"
        f"<body><h1>{_text(title)}</h1><nav>{''.join(links)}</nav>{''.join(body)}</body></html>"
    )


def check_page_name(path: Path) -> None:
    """Refuse a name under which a page could replace a table or a model."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path}: a report is one HTML file. Give a name that ends in .html.")


def write_page(path: Path | str, title: str, sections: Iterable[Section]) -> Path:
    """Write the page, and return its path."""
    with atomic_path(Path(path)) as temporary:
        temporary.write_text(render_page(title, sections), encoding="utf-8")
    return Path(path)
