"""Shots pooled by setting and time, which bounds the planner's work."""

from dataclasses import dataclass, fields, replace

import numpy as np

from loopctl.optimiser.noise import noise_inflation
from loopctl.optimiser.space import Floats, Indices, Space, squared_distances

_CENTRE_SAMPLE = 4096
_TIME_WEIGHT = 0.06  # a factor e in age counts as much as this distance between points
_MEDIAN_NEEDS = 5
_STRAY_NEEDS = 10  # pools
_STRAY_FACTOR = 30


@dataclass(frozen=True)
class Pools:
    """`n` groups of one outcome's shots. A single shot is a pool too."""

    points: Floats  # [n, size], the centroid
    clock: Floats  # the mean position in the history
    value: Floats  # the mean, on the outcome's scale
    count: Floats  # shots, less what outliers lost
    side: Floats  # +1 or -1 for bounds, else 0
    earlier: Floats  # 1 for shots of another campaign
    scatter: Floats  # sum of squared deviations of the values
    width: Floats  # mean squared distance of the points from the centroid

    def __len__(self) -> int:
        return len(self.value)

    def _columns(self) -> list[Floats]:
        return [getattr(self, field.name) for field in fields(self)]

    def __add__(self, other: "Pools") -> "Pools":
        return Pools(*map(np.concatenate, zip(self._columns(), other._columns(), strict=True)))

    def tamed(self) -> "Pools":
        """With a stray reading or two, such as a counter's overflow, pulled in to merely far.

        They would set the outcome's units, and all else would pass for noise. If they are true,
        the search goes back there, and they are soon too many to be stray.
        """
        if len(self) < _STRAY_NEEDS:
            return self
        middle = np.median(self.value)
        distance = np.abs(self.value - middle)
        usual = np.sort(distance)[-3 - len(self) // 100]
        stray = (distance > _STRAY_FACTOR * usual) & (usual > 0)
        value = np.where(stray, middle + 3 * usual * np.sign(self.value - middle), self.value)
        return replace(self, value=value, scatter=self.scatter * ~stray)

    def merged(self, space: Space, limit: int, by_time: bool) -> "Pools":
        """At most `limit` pools, finest where shots are dense and recent."""
        if len(self) <= limit:
            return self
        age = self.clock.max() - self.clock
        when = _TIME_WEIGHT * np.log(age + 0.01 * age.max() + 10) * by_time
        apart = 100 * np.column_stack([self.side, self.earlier])
        places = np.column_stack([space.coordinates(self.points), when, apart])
        group = np.unique(_cluster(places, np.sqrt(self.count), limit), return_inverse=True)[1]
        count = self.count / self._outlier_inflation(group)

        def add_up(values: Floats) -> Floats:
            return np.bincount(group, values).astype(float)

        total = add_up(count)

        def mean(values: Floats) -> Floats:
            return add_up(count * values) / total

        points = np.column_stack([mean(column) for column in self.points.T])
        value = mean(self.value)
        scatter = add_up(self.scatter + count * (self.value - value[group]) ** 2)
        width = mean(self.width + ((self.points - points[group]) ** 2).sum(1))
        side, earlier = np.rint(mean(self.side)), np.rint(mean(self.earlier))
        return Pools(points, mean(self.clock), value, total, side, earlier, scatter, width)

    def _outlier_inflation(self, group: Indices) -> Floats:
        """Once merged, an outlier could not be told apart, so it is weighed now."""
        deviation = np.abs(self.value - _medians(self.value, group)[group])
        typical = 1.48 * _medians(deviation, group)[group]
        judged = (np.bincount(group)[group] >= _MEDIAN_NEEDS) & (typical > 0) & (self.count <= 1)
        # A small group's own scatter is a rough guide, hence the allowance.
        return noise_inflation(deviation / np.where(judged, 1.5 * typical, np.inf))


def _medians(values: Floats, group: Indices) -> Floats:
    sizes = np.bincount(group)
    return values[np.lexsort([values, group])][np.cumsum(sizes) - sizes + sizes // 2]


def _cluster(places: Floats, weight: Floats, limit: int) -> Indices:
    """Each row's nearest centre. The next centre is always the worst-served row."""
    stride = -(-len(places) // _CENTRE_SAMPLE)
    kinds = np.unique(places[:, -2:] @ [1, 3], return_index=True)[1]
    chosen = np.union1d(np.arange(0, len(places), stride), kinds)
    sample, weight = places[chosen], weight[chosen]
    norms = (sample**2).sum(1)
    nearest = np.full(len(sample), np.inf)
    centres = [len(sample) - 1]
    while len(centres) < limit:
        last = centres[-1]
        np.minimum(nearest, norms + norms[last] - 2 * (sample @ sample[last]), out=nearest)
        worst = int((nearest * weight).argmax())
        if nearest[worst] < 1e-8:
            break
        centres.append(worst)
    blocks = np.array_split(places, len(places) // 512 + 1)
    return np.concatenate([squared_distances(b, sample[centres]).argmin(1) for b in blocks])
