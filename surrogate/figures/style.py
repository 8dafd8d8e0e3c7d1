"""One look for every figure, in the colour-blind safe palette of Okabe and Ito."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike
from plotly.colors import hex_to_rgb
from plotly.subplots import make_subplots

from surrogate.arrays import Floats

BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, GREY, INK = "#CC79A7", "#56B4E9", "#9AA0A6", "#1F2328"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK)
REJECTED_COLOUR = "#D5D8DC"
COLOUR_SCALE = "Viridis"
FONT = "system-ui, -apple-system, 'Segoe UI', 'DejaVu Sans', sans-serif"

_AXIS = {
    "gridcolor": "#E8EAED",
    "linecolor": GREY,
    "showline": True,
    "zeroline": False,
    "ticks": "outside",
    "tickcolor": GREY,
    "automargin": True,
    "exponentformat": "e",
    "minorloglabels": "complete",
    "title": {"standoff": 8, "font": {"size": 13}},
}
TEMPLATE = go.layout.Template(
    layout={
        "colorway": PALETTE,
        "colorscale": {"sequential": COLOUR_SCALE},
        "font": {"family": FONT, "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 60, "r": 30, "t": 40, "b": 50},
        # Upright and short, since along the top it would cover the legend.
        "modebar": {"orientation": "v", "remove": ["select", "lasso", "zoomin", "zoomout"]},
        "legend": {"orientation": "h", "yref": "container", "y": 1, "yanchor": "top", "x": 0},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
)


def plain(text: object) -> str:
    """A user's text, made safe for a title, legend or label, where plotly reads tags."""
    return html.escape(str(text), quote=False)


def translucent(colour: str, opacity: float = 0.2) -> str:
    """A palette colour that lets what is behind it show."""
    red, green, blue = hex_to_rgb(colour)
    return f"rgba({red},{green},{blue},{opacity})"


def new_figure(x_title: str = "", y_title: str = "", height: int = 380) -> go.Figure:
    """An empty figure with one pair of axes. The titles are escaped."""
    figure = go.Figure(layout={"template": TEMPLATE, "height": height})
    return figure.update_layout(xaxis_title=plain(x_title), yaxis_title=plain(y_title))


def new_panels(
    titles: Sequence[str], columns: int, row_height: int = 320, **options: Any
) -> tuple[go.Figure, list[dict[str, int]]]:
    """A grid with a panel for each (escaped) title, and each panel's `row` and `col`.

    `options` go to plotly's `make_subplots`.
    """
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    spacing = {"vertical_spacing": 95 / (rows * row_height), "horizontal_spacing": 0.26 / columns}
    figure = make_subplots(
        rows, columns, subplot_titles=[plain(title) for title in titles], **(spacing | options)
    )
    figure.update_layout(template=TEMPLATE, height=rows * row_height + 60, margin={"t": 65})
    figure.update_annotations(font_size=13)
    return figure, [{"row": i // columns + 1, "col": i % columns + 1} for i in range(len(titles))]


def band(
    x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str = BLUE, name: str = ""
) -> go.Scatter:
    """A shaded interval, in the legend only if it has a name."""
    return go.Scatter(
        x=np.concatenate([np.asarray(x), np.asarray(x)[::-1]]),
        y=np.concatenate([np.asarray(high), np.asarray(low)[::-1]]),
        mode="lines",
        fill="toself",
        fillcolor=translucent(colour),
        line={"width": 0},
        hoverinfo="skip",
        name=plain(name),
        showlegend=bool(name),
    )


def log_ticks(values: ArrayLike) -> tuple[list[float], list[str]]:
    """Round tick values, and their labels, for a logarithmic axis that shows `values`."""
    low, high = np.log10([np.nanmin(values), np.nanmax(values)])
    spans = {3.2: (1,), 1.8: (1, 3), 0.8: (1, 2, 5)}
    steps = next((spans[span] for span in spans if high - low > span), (1, 1.5, 2, 3, 5, 7))
    decades = range(int(np.floor(low)), int(np.ceil(high)) + 1, 1 + int((high - low) / 8))
    ticks = [step * 10.0**decade for decade in decades for step in steps]
    if 0 < high - low < 0.5:
        gap = (10**high - 10**low) / 2.5
        unit = 10 ** np.floor(np.log10(gap))
        gap = unit * max(step for step in (1, 2, 5) if step * unit <= 1.001 * gap)
        ticks = [float(gap * i) for i in range(max(int(10**low / gap), 1), int(10**high / gap) + 2)]
    return ticks, [f"{tick:.4g}".replace("e+0", "e").replace("e+", "e") for tick in ticks]


def use_log_axis(update_axes: Callable[..., Any], values: ArrayLike, **options: Any) -> None:
    """Make an axis logarithmic, with ticks that suit its `values`. Pass `figure.update_xaxes`."""
    ticks, labels = log_ticks(values)
    update_axes(type="log", tickvals=ticks, ticktext=labels, **options)


def colour_axis(values: Floats, title: str, log: bool) -> dict[str, object]:
    """A colour bar for values that are drawn as their log10 if `log`, labelled in their units."""
    bar: dict[str, object] = {
        "title": {"text": plain(title), "side": "right"},
        "len": 300,
        "lenmode": "pixels",
        "thickness": 16,
        "exponentformat": "e",
    }
    if log and np.isfinite(values).any():
        ticks, labels = log_ticks(10.0 ** values.astype(float))
        bar |= {"tickvals": np.log10(ticks), "ticktext": labels}
    return {"colorscale": COLOUR_SCALE, "colorbar": bar}
