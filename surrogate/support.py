"""How well the training runs cover a setting: the distance-aware part of the spread.

Networks that were trained alike agree with one another even in a hole in their data. The density
of runs shows the hole. Settings here are in the unit cube of the model's domain.
"""

import math
from collections.abc import Mapping
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from surrogate.arrays import Array, Floats, Weights, namespace, sigmoid, working_precision

MAX_ANCHORS = 4096  # the gate takes time in proportion
_MOST_THINNED = 4 * MAX_ANCHORS
NEIGHBOURS = 20  # evenly spread runs under one kernel
_GROUP = 8  # neighbouring anchors under one kernel in the quick lower bound; a power of two
_GRID_LEVELS = 20
ONSET = 0.3  # novelty starts when the log density is this near its lowest in-domain value
_PAIRED_INPUTS = range(3, 13)  # with more, the pairs would cost more than the networks
_PAIR_NEIGHBOURS, _PAIR_NODES = 60, 32
_CHANCE_RUNS = 5.0  # where fewer are expected, their lack says little


def bandwidth(runs: int, dimensions: int, neighbours: int = NEIGHBOURS) -> float:
    """The kernel's width, as a share of each range."""
    share = (neighbours / runs) ** (1 / dimensions)
    return max(float(share / np.sqrt(2 * np.pi)), 0.03)


def new_support(unit: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """The arrays of a `Support` around the `[n, d]` training settings."""
    anchors = np.unique(unit.astype(np.float32), axis=0)
    if len(anchors) > MAX_ANCHORS:
        anchors = _thinned(rng.permutation(anchors)[:_MOST_THINNED])
    pairs = {"pairs": pair_shares(anchors)} if unit.shape[1] in _PAIRED_INPUTS else {}
    return {"anchors": anchors, "sparsest": np.zeros(1, np.float32), **pairs}


def _thinned(settings: Floats) -> Floats:
    """`MAX_ANCHORS` settings, each the farthest from those before. So lone runs all stay."""
    columns, nearest = settings.T.copy(), np.full(len(settings), np.inf, np.float32)
    kept = [0]
    while len(kept) < MAX_ANCHORS:
        np.minimum(nearest, ((columns - columns[:, kept[-1], None]) ** 2).sum(0), out=nearest)
        kept.append(int(nearest.argmax()))
    return settings[kept]


def _neighbours_together(anchors: Floats) -> NDArray[np.intp]:
    """An order in which each `_GROUP` in a row lie close together: halve along the widest input."""
    order, size = np.arange(len(anchors)), 2 ** (len(anchors) - 1).bit_length()
    while size > _GROUP:
        starts, block = np.arange(0, len(order), size), np.arange(len(order)) // size
        values = anchors[order]
        extents = np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts)
        order = order[np.lexsort((values[np.arange(len(order)), extents.argmax(1)[block]], block))]
        size //= 2
    return order


def pair_shares(anchors: Floats) -> Floats:
    """`[pairs, nodes, nodes]`: the runs near two values, over what each value alone would suggest.

    A small hole hides among runs that are spread over many inputs, but shows in the plane of two.
    """
    offsets = np.linspace(0, 1, _PAIR_NODES)[:, None] - anchors.T[:, None]
    near = np.exp(-0.5 * (offsets / bandwidth(len(anchors), 2, _PAIR_NEIGHBOURS)) ** 2)
    shares = [
        (one @ other.T + _CHANCE_RUNS) / (np.outer(one.sum(1), other.mean(1)) + _CHANCE_RUNS)
        for one, other in combinations(near, 2)
    ]
    return np.minimum(shares, 1).astype(np.float32)


def empty_stretches(anchors: Floats) -> dict[str, Floats]:
    """Stretches of one input that no run lies in, and that are too wide for chance or a grid.

    They are walls like the domain's own. Else one far run would open all the way out to it.
    """
    found = []
    for column, values in enumerate(anchors.T):
        values = np.unique(values)
        if len(values) > _GRID_LEVELS:
            widest = max(0.05, 3 * np.log(len(values)) / len(values))
            found += [
                (column, *values[i : i + 2]) for i in np.flatnonzero(np.diff(values) > widest)
            ]
    columns, low, high = np.array(found, np.float32).reshape(-1, 3).T
    picks = (np.arange(anchors.shape[1])[:, None] == columns).astype(np.float32)
    return {"gap_input": picks, "gap_middle": (low + high) / 2, "gap_radius": (high - low) / 2}


def _exp(values: Array) -> Array:
    """It overwrites a numpy argument."""
    return np.exp(values, out=values) if isinstance(values, np.ndarray) else values.exp()


class Support:
    """A kernel density of the training runs, corrected for the domain's walls."""

    def __init__(self, arrays: Mapping[str, Floats]) -> None:
        count, dimensions = arrays["anchors"].shape
        self._width = bandwidth(count, dimensions)
        self._even_sum = count * float(np.sqrt(2 * np.pi) * self._width) ** dimensions
        # The next random run lands about 1 / count past the outermost one so far.
        self._reach = min(0.02 + 2 / count, 0.08)
        self._sparsest = float(arrays["sparsest"][0])
        centred = (arrays["anchors"].T - 0.5) / self._width
        # With these rows, one product gives minus half the squared distance to every anchor.
        rows = [centred, -0.5 * (centred**2).sum(0, keepdims=True), np.ones((1, count))]
        anchors = np.ascontiguousarray(np.concatenate(rows), np.float32)
        starts = np.arange(0, count, _GROUP)
        sizes = np.diff(starts, append=count).astype(np.float32)
        groups = np.add.reduceat(anchors[:, _neighbours_together(arrays["anchors"])], starts, 1)
        self._firsts, self._seconds = map(list, np.triu_indices(dimensions, 1))
        self._weights = Weights(
            {
                **{name: array for name, array in arrays.items() if name == "pairs"},
                "nodes": np.arange(_PAIR_NODES, dtype=np.float32),
                "anchors": anchors,
                "groups": groups / sizes,
                "group_sizes": sizes,
                "ones": np.ones(count, np.float32),
                **empty_stretches(arrays["anchors"]),
            }
        )

    def log_density(self, inside: Array, enough: float = np.inf) -> Array:
        """`[n, d]` to `[n]`. Near 0 among evenly spread runs, and no lower next to any run.

        A value of `enough` or more may be only a lower bound, which is much faster to find.
        """
        xp, w = namespace(inside), self._weights.like(inside)
        centred = (inside - 0.5) / self._width
        own = -0.5 * (centred * centred).sum(1)[:, None]
        rows = xp.concatenate([centred, xp.ones_like(own), own], 1)
        slope = 1.7 / self._width  # makes the logistic function follow the normal distribution
        mass_inside = (sigmoid(slope * inside) - sigmoid(slope * (inside - 1))).prod(1)
        even, share = self._even_sum * mass_inside, xp.ones_like(mass_inside)
        if "pairs" in w:
            steps = (_PAIR_NODES - 1) * inside.T[:, :, None] - w["nodes"]
            hats = xp.clip(1 - abs(steps), 0.0, None)
            shares = ((hats[self._firsts] @ w["pairs"]) * hats[self._seconds]).sum(2)
            share = xp.amin(shares, 0)

        def exact(chosen: Array) -> Array:
            kernel = _exp(rows[chosen] @ w["anchors"])
            return (kernel @ w["ones"]) / even[chosen] * share[chosen] + xp.amax(kernel, 1) ** 8

        if xp is not np:  # torch.vmap allows no choice that depends on the values
            return xp.log(exact(slice(None)) + 1e-12)
        # By Jensen's inequality, a group's mean exponent never overstates its kernels' sum.
        density = (_exp(rows @ w["groups"]) @ w["group_sizes"]) / even * share
        if (low := density < math.exp(enough)).any():
            density[low] = exact(low)
        return np.log(density + 1e-12)

    def novelty(self, unit: Array) -> Array:
        """`[n, d]` to `[n]`: 0 among the runs, 1 at their edge, then as distance squared."""
        xp = namespace(unit)
        unit = working_precision(xp.clip(unit, -100.0, 100.0))
        inside = xp.clip(unit, 0.0, 1.0)
        log_density = self.log_density(inside, enough=self._sparsest + ONSET)
        shortfall = xp.clip(1 + (self._sparsest - log_density) / ONSET, 0.0, None)
        beyond, w = abs(unit - inside).sum(1), self._weights.like(unit)
        if len(w["gap_middle"]):
            depth = w["gap_radius"] - abs(inside @ w["gap_input"] - w["gap_middle"])
            beyond = beyond + xp.clip(depth, 0.0, None).sum(1)
        beyond = beyond / self._reach
        return 2 * shortfall**2 / (1 + shortfall) + beyond * (0.9 + 0.1 * beyond)
