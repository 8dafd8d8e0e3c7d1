"""Where a search stands among a plan's candidates."""

from functools import cached_property

import numpy as np

from loopctl.optimiser.candidates import Candidates
from loopctl.optimiser.compiled import best_among
from loopctl.optimiser.goals import LIKELY, Goals
from loopctl.optimiser.space import Floats, Mask


class Aim:
    """The best candidates under one weighing of the goals. Some candidate must be open."""

    def __init__(self, goals: Goals, candidates: Candidates, shares: Floats | None = None) -> None:
        self._goals, self._outlook = goals, candidates.outlook
        self.standing = standing = goals.standing(candidates.outlook, candidates.verdicts.open)
        self.viable = narrowed(candidates.verdicts.open, standing.safe)
        self.feasible = self.viable
        if standing.feasibility is not None:
            enough = min(LIKELY, 0.98 * standing.feasibility[self.viable].max())
            self.feasible = self.viable & (standing.feasibility >= enough)
        self.tradeoff = None
        if len(goals.specs) > 1:
            self.tradeoff = goals.tradeoff(candidates.outlook, standing, self.feasible, shares)
        self.utility = goals.utility(standing.goals, self.tradeoff)
        # Improvement is counted from the best setting that has been tried, as in noisy EI.
        self.reference = best_among(self.utility, narrowed(self.feasible, candidates.tried))

    @property
    def leader(self) -> int:
        return best_among(self.utility, self.feasible)

    @cached_property
    def doubt(self) -> Floats:
        return self._goals.doubt(self._outlook, self.standing, self.reference, self.tradeoff)

    @cached_property
    def lead(self) -> Floats:
        lead: Floats = self.utility - self.utility[self.reference]
        return lead

    def gain(self) -> Floats:
        return self._goals.gain(self.lead, self.doubt, self.standing, self._outlook.boldness)

    def scatter(self) -> float:
        """Of the utility from shot to shot, at the reference."""
        scatters = self._outlook.scatters()
        each = self._goals.uncertainty(self._outlook, self.standing, scatters, self.tradeoff)
        return float(each[self.reference])

    def uncertainty(self, relative_to: int | None = None) -> Floats:
        """Of each candidate's utility, or of its difference from one's before pending shots."""
        outlook = self._outlook
        if relative_to is None:
            deviations = outlook.deviations()
        else:
            deviations = outlook.deviations_from(relative_to, with_pending=False)
        return self._goals.uncertainty(outlook, self.standing, deviations, self.tradeoff)


def draw_shares(goals: Goals, random: np.random.Generator) -> Floats:
    """A random direction in which to push the Pareto front."""
    return random.dirichlet(np.full(len(goals.specs), 0.7)) + 0.02


def narrowed(mask: Mask, further: Mask | None) -> Mask:
    """Both masks, or only the first if that would leave nothing."""
    if further is None:
        return mask
    both = mask & further
    return both if np.count_nonzero(both) else mask
