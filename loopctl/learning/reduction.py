"""How much a run would lower one outcome's epistemic variance, averaged over the search space."""

import numpy as np
from scipy.linalg import solve_triangular

from loopctl.optimiser.space import Floats


class VarianceReduction:
    """A linear model with standard normal weights, seen at `m` candidates.

    `features` is `[m, p]`; `noise_sd` and `importance` are `[m]`. A run lowers the variance by the
    same amount whatever its result, so a pending run counts at once. Noise is never a reason to
    run a case: it only makes that run worth less.
    """

    def __init__(self, features: Floats, noise_sd: Floats, importance: Floats) -> None:
        self._features = features.astype(np.float32)  # a step's time goes into reading them
        self._noise_sd = noise_sd
        self._covariance = np.eye(features.shape[1])
        self._variance = np.einsum("mp,mp->m", features, features)
        # Scaled so that a gain is a share of the weighted variance at the start.
        self._target = (features.T * importance) @ features / (importance @ self._variance)
        self._reach = np.einsum("mp,mp->m", features @ self._target, features)

    def gains(self) -> Floats:
        """`[m]`: the share of the weighted variance that a run at each candidate would remove."""
        gains: Floats = self._reach / (np.maximum(self._variance, 0) + self._noise_sd**2)
        return np.maximum(gains, 0)

    def take(self, index: int) -> None:
        """Count a run at a candidate."""
        self.add(self._features[[index]].astype(np.float64), self._noise_sd[[index]])

    def add(self, features: Floats, noise_sd: Floats) -> None:
        """Count runs with these `[n, p]` features and `[n]` noise."""
        self._update(features, noise_sd, 1.0)

    def remove(self, features: Floats, noise_sd: Floats) -> None:
        """Take back runs that were counted and will never be done."""
        self._update(features, noise_sd, -1.0)

    def _update(self, features: Floats, noise_sd: Floats, sign: float) -> None:
        rows = features / noise_sd[:, None]
        if len(rows) > rows.shape[1]:
            rows = np.asarray(np.linalg.qr(rows, mode="r"))  # the same information in fewer rows
        spread = rows @ self._covariance
        root = np.linalg.cholesky(np.eye(len(rows)) + sign * spread @ rows.T)
        change = solve_triangular(root, spread, lower=True, check_finite=False)  # [n, p]
        aimed = change @ self._target
        directions = np.vstack([change, aimed @ self._covariance]).astype(np.float32)
        along, across = np.split(directions @ self._features.T, 2)  # each [n, m]
        overlap = aimed @ change.T
        self._reach += np.einsum("nm,nm->m", overlap @ along - 2 * sign * across, along)
        self._variance -= sign * np.einsum("nm,nm->m", along, along)
        self._covariance -= (sign * change.T) @ change
