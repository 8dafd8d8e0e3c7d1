"""The few candidates that may yet prove best, and what a shot anywhere would tell about them."""

import numpy as np

from loopctl.optimiser.aim import Aim
from loopctl.optimiser.compiled import best_among
from loopctl.optimiser.space import Floats, Mask, squared_distances
from loopctl.optimiser.tracker import Tracker

_DRAWN = 14
_SHOTS_PER_DRAW = 4
_EARLY_PRICE, _LATE_PRICE = 3.0, 0.05  # what a shot may lag by, in units of the scatter
_EARLY_SHOTS_PER_KNOB = 10
_NO_NOISE = 0.02  # of the outcome's scale
_FEW_SHOTS = 200  # after these, settings may repeat, and no gain buys a lag beyond `_DEAREST`
_DEAREST = 3.0  # times the price. Much less would lose a drifting optimum, more wastes shots
_LAST_RESORT = 1e-12  # not zero, which would lose the order when no other option is left
_HEAVY_TAIL = 2.0  # deviations of the trust
_LEAST_HORIZON = 30  # shots
_SHOTS_PER_RING, _MOST_RINGS = 10, 3  # of neighbours, two for each knob
_GAIN_PER_SHOT = 0.0125  # of a knowledge gradient, which sums four unlikely surprises


class Rivals:
    """Drawn in proportion to `gain`, with one uniform number. The goal is the tracker's outcome."""

    def __init__(
        self, aim: Aim, gain: Floats, options: Mask, tracker: Tracker, uniform: float
    ) -> None:
        total = np.cumsum(gain * options)
        drawn = np.searchsorted(total, (np.arange(_DRAWN) + uniform) * (total[-1] / _DRAWN))
        self._indices = np.unique([aim.reference, aim.leader, *drawn])
        self._tracker, self._kernel = tracker, tracker.kernel_with(self._indices)
        self._scatter, self._doubt = aim.scatter(), aim.doubt.item(best_among(gain, options))
        self._shots = 0

    @property
    def stale(self) -> bool:
        return self._shots >= _SHOTS_PER_DRAW

    def most_telling(self, aim: Aim, options: Mask, tried: Mask, shots: int) -> int:
        """The candidate with the best knowledge gradient, for what it lags by.

        Shots on a flat top tell little about where it is. Those on its flanks tell more.
        """
        self._shots += 1
        tracker = self._tracker
        values = aim.utility[self._indices] / tracker.model.hyper.scale
        gain = tracker.knowledge_gradient(self._indices, self._kernel, values)
        lateness = shots / (_EARLY_SHOTS_PER_KNOB * tracker.points.shape[1])
        price = _LATE_PRICE + _EARLY_PRICE / (1 + lateness**2)
        affordable = max(price * self._scatter, self._doubt / 2)
        worth = gain / (affordable**2 + np.minimum(aim.lead, 0) ** 2)
        if shots >= _FEW_SHOTS:
            worth[aim.lead < -_DEAREST * affordable] *= _LAST_RESORT
        elif tracker.noise[aim.reference] < _NO_NOISE**2:
            worth[tried] *= _LAST_RESORT  # a simulation would only give the same result again
        chance = aim.standing.chance
        return best_among(worth if chance is None else worth * chance, options)


def best_in_the_long_run(aim: Aim, options: Mask, tried: Mask, tracker: Tracker, shots: int) -> int:
    """Among few settings, all are rivals and none is close, so a look costs what it lags by.

    That must be repaid over the shots to come, taken to be as many as have been fired. An untried
    neighbour of the leader may be a peak too narrow for the others to show. More count as
    neighbours as the search goes on, so that it does not rest on a plateau.
    """
    indices, scale = np.flatnonzero(options), tracker.model.hyper.scale
    values = aim.utility / scale
    distances = squared_distances(tracker.points[indices], tracker.points[aim.leader, None])[:, 0]
    count = int(2 * tracker.points.shape[1] * np.clip(shots / _SHOTS_PER_RING, 1, _MOST_RINGS))
    neighbours = indices[np.argsort(distances, kind="stable")[: 1 + count]]
    hidden = np.zeros(len(values))
    # Shots where the prior is flat do not test it, and it may be far off where it expects little.
    untested = tracker.untested_prior()
    hearsay = _HEAVY_TAIL * np.maximum(untested[aim.leader] - untested[neighbours], 0)
    hidden[neighbours] = ~tried[neighbours] * (tracker.model.amplitude**2 + hearsay**2)
    kernel = tracker.kernel_with(indices)
    kernel[np.arange(len(indices)), indices] += hidden[indices]
    gain = tracker.knowledge_gradient(indices, kernel, values[indices], hidden)
    return best_among(values + max(shots, _LEAST_HORIZON) * _GAIN_PER_SHOT * gain, options)
