"""Grouping the shots of a log by setting, through rounding dust and jittering readbacks."""

import numpy as np
import pandas as pd
from scipy.special import betainc, gammaln

from loopctl.optimiser.space import Floats, Indices, Mask

_DIGITS, _DUST = 6, 1e-11  # of a knob's range: 99.99999999999964 was meant to be 100
_CLEAR_GAP = 2.0  # the narrowest gap between levels, over the widest within one
_WIDEST_LEVEL = 0.05  # of the range
_SURELY_JITTER = 0.002  # of the range
_SURELY_A_SCAN = 4  # levels
_BY_CHANCE = 1e-3  # how often values that all differ may crowd as closely as the levels do
_STRAY_SPANS = 20


def intended(values: Floats, table: pd.DataFrame) -> Floats:
    """The setpoints behind a column. A history that names its knobs holds them exactly."""
    return values if table.attrs.get("knobs") else levels(values)


def levels(values: Floats) -> Floats:
    """The level that each of a knob's finite values was meant to be, in the order of the shots.

    Values share a level when clear gaps set them apart from the rest, and they scatter from shot to
    shot. A fine scan, which holds each value or steps through them, keeps its values.
    """
    span = float(np.ptp(values))
    if span <= 1e-12 * np.abs(values).max():
        return np.full(len(values), float(f"{values[0]:.12g}"))
    rounded = np.round(values, _DIGITS - int(np.floor(np.log10(span)))) + 0.0
    values = np.where(np.abs(rounded - values) < _DUST * span, rounded, values)
    distinct, position = np.unique(values, return_inverse=True)
    gaps = np.diff(distinct)
    widest = np.sort(gaps)[::-1][: len(values) // 2]
    for count in np.flatnonzero(widest[:-1] > _CLEAR_GAP * widest[1:])[:20]:
        level = np.append(0, np.cumsum(gaps >= widest[count]))[position]
        is_jitter = _is_jitter(values, level, span, widest[count])
        if is_jitter and not (_crowd_by_chance(values, level) or _is_clipped(values, level)):
            return np.take(_roundest(values, level, span), level)
    return values


def _roundest(values: Floats, level: Indices, span: float) -> Floats:
    """For each level, the roundest number that its mean cannot be told from."""
    counts = np.bincount(level)
    means: Floats = np.bincount(level, values) / counts
    jitter = np.sqrt(np.sum((values - means[level]) ** 2) / (len(values) - len(counts)))
    meant, coarsest = means, -int(np.floor(np.log10(span)))
    for digits in range(coarsest + _DIGITS, coarsest - 1, -1):
        rounded = np.round(means, digits) + 0.0
        meant = np.where(np.abs(rounded - means) <= 3 * jitter / np.sqrt(counts), rounded, meant)
    return meant


def _is_jitter(values: Floats, level: Indices, span: float, gap: float) -> bool:
    order = np.argsort(level, kind="stable")
    values, same = values[order], np.diff(level[order]) == 0
    starts = np.append(0, np.flatnonzero(~same) + 1)
    widths = np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts)
    width = float(widths.max())
    # Jitter is much the same at every level. A whole scan beside a far-off slip is not.
    is_shared = np.quantile(widths, 0.5, method="lower") > width / 20
    if _spans_decades(values[: starts[1]]) or not (is_shared or len(widths) >= _SURELY_A_SCAN):
        return False
    steps = np.diff(values)[same]
    # Jitter crosses a good part of its width at every shot, and in both directions.
    scatters = np.median(np.abs(steps)) > width / 30 and 0.2 < np.mean(steps > 0) < 0.8
    if scatters:
        return width <= min(_WIDEST_LEVEL * span, gap) / (1 if is_shared else 5)
    return width <= min(_SURELY_JITTER * span, gap / 20)


def _crowd_by_chance(values: Floats, level: Indices) -> bool:
    """Whether a random scan, on a linear or a log scale, could have fallen into these levels."""
    order = np.argsort(np.abs(values) if values.max() < 0 else values)
    values, within = values[order], np.diff(level[order]) == 0
    if _is_likely(np.abs(np.diff(values)), within):
        return True
    if values[0] * values[-1] <= 0:
        return False
    # Jitter round zero is wide on a log scale, so the other levels may also vouch for it.
    gaps, second = np.diff(np.log(np.abs(values))), int(within.argmin()) + 1
    return _is_likely(gaps, within) and _is_likely(gaps[second:], within[second:])


def _is_likely(gaps: Floats, close: Mask) -> bool:
    """Whether, among uniformly random values, some gaps might be as small as the `close` ones."""
    count = int(close.sum())
    if count in (0, len(gaps)):
        return True
    share = gaps[close].sum() / gaps.sum()
    log_ways = gammaln(len(gaps) + 1) - gammaln(count + 1) - gammaln(len(gaps) - count + 1)
    return bool(betainc(count, len(gaps) - count, share) > _BY_CHANCE * np.exp(-log_ways))


def _is_clipped(values: Floats, level: Indices) -> bool:
    """A search that presses on its bound hits it exactly, as no readback with such digits does."""
    ends = [values == end for end in (values.min(), values.max())]
    inner = values[~(ends[0] | ends[1])]
    is_pressed = any(3 <= at.sum() < np.sum(level == level[at.argmax()]) for at in ends)
    return is_pressed and len(np.unique(inner)) == len(inner) >= 8


def _spans_decades(lowest: Floats) -> bool:
    """Foils of 0.05, 0.2 and 1 um crowd at the foot of a range up to 100 um, yet they differ."""
    least, most = lowest.min(), lowest.max()
    recur = len(np.unique(lowest)) <= len(lowest) / 2
    lopsided = len(lowest) >= 8 and np.median(lowest) < 0.1 * most
    return bool((least >= 0 and lopsided) or (least > 0 and recur and most > 1.5 * least))


def strays(values: Floats) -> Mask:
    """One or two values, such as a slip or -9999, beside which the whole scan would be a dot."""
    low, high = np.quantile(values, [0.05, 0.95], method="nearest")
    far = np.abs(values - np.clip(values, low, high)) > _STRAY_SPANS * (high - low)
    # More of them are the first, wide steps of a search that has since closed in.
    are_few = len(np.unique(values[far])) <= 2 and len(np.unique(values[~far])) >= _SURELY_A_SCAN
    return np.asarray(far & are_few)


def distinct_rows(rows: Floats) -> tuple[Floats, Indices]:
    """The different rows of `[n, d]` in the order first met, and each row's place among them."""
    group = np.zeros(len(rows), np.intp)
    for column in rows.T:
        values, position = np.unique(column, return_inverse=True)
        group = np.unique(group * len(values) + position, return_inverse=True)[1]
    first = np.unique(group, return_index=True)[1]
    return rows[np.sort(first)], np.argsort(np.argsort(first))[group]
