"""What the repeats of a setting say about each other, and how much each counts for in a fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from surrogate.arrays import Floats
from surrogate.examples import setting_groups

_SHARED = 0.2  # the part of their error that repeats have in common, such as drift
_DEAD_SD = 5.0
_MAX_BUMPS, _BUMP_WIDTH = 128, 0.4  # of the way to the next setting


@dataclass(frozen=True)
class Repeats:
    """Without repeats, every weight is one and there are no `rows`."""

    weight: Floats  # [n, k], less for one of many repeats, and zero for a dead shot
    rows: NDArray[np.intp]  # [r], one row of each repeated setting
    level: Floats  # [r, k], the median there
    doubt: Floats  # [r, k], two of its standard errors

    @classmethod
    def among(cls, x: Floats, y: Floats) -> "Repeats":
        """From `[n, d]` settings and their `[n, k]` outcomes on the model's scale."""
        groups = setting_groups(x)
        by_setting = pd.DataFrame(y).groupby(groups)
        count, level = (by_setting.transform(how).to_numpy() for how in ("count", "median"))
        # Gaps between one repeat and the next give a scatter that dead shots hardly move.
        gaps = by_setting.diff().abs()
        scatter = 1.05 * gaps[gaps > 0].median().to_numpy()
        own = 1.48 * pd.DataFrame(np.abs(y - level)).groupby(groups).transform("median").to_numpy()
        is_dead = y < level - _DEAD_SD * np.maximum(scatter, own)
        weight = ~is_dead / (1 + _SHARED * np.maximum(count - 1, 0))
        _, first, size = np.unique(groups, return_index=True, return_counts=True)
        rows = first[size > 1]
        doubt = np.where(
            count > 1, 2.5 * np.maximum(scatter, own) / np.sqrt(np.maximum(count, 1)), np.nan
        )
        return cls(weight, rows, level[rows], doubt[rows])

    def bumps(self, unit: Floats, mean: Floats) -> dict[str, Floats]:
        """Narrow Gaussians that make up what the `[r, k]` mean still lacks at `rows`.

        A network is too smooth for a peak that shows at one setting. `unit` is `[n, d]`.
        """
        gap = self.level - mean
        height = np.nan_to_num(gap * np.maximum(1 - self.doubt**2 / (gap**2 + 1e-12), 0))
        size = np.abs(height).max(1)
        kept = np.argsort(-size)[: min(np.count_nonzero(size), _MAX_BUMPS)]
        if not len(kept):
            return {}
        centre = unit[self.rows[kept]]
        settings = unit[np.unique(setting_groups(unit), return_index=True)[1]]
        to_next = KDTree(settings).query(centre, [2])[0][:, 0]
        return {"centre": centre, "width": _BUMP_WIDTH * to_next + 1e-6, "height": height[kept]}
