"""The arithmetic of one shot, compiled: at these sizes numpy's calls cost more than their work.

Signatures are given, so that all is compiled on import and no shot ever waits for it.
`features` is `[at least f, n]` in single precision: a column for each candidate.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from adapters.compiling import Function, compiled
from loopctl.optimiser.space import Floats, Indices, Mask

Singles = NDArray[np.float32]

_TYPES = {"vector": "f8[::1]", "matrix": "f8[:, ::1]", "singles": "f4[:, ::1]"}
_SURPRISES = (-4.0, -2.0, 2.0, 4.0)  # in sigmas. So large, they stand for several shots
_FAR = 60.0  # a squared distance. Beyond it, products would be denormal, and slow
_HUGE = 1e100  # no measurement, but a stand-in for infinity whose square would overflow
_TIE_BREAK = 2e-5  # ranks the candidates when no surprise could change the best


def _compiled(arguments: str) -> Callable[[Function], Function]:
    return compiled(f"({arguments.format(**_TYPES)},)", fastmath={"contract", "reassoc", "nsz"})


@_compiled("f8[:, :], f8[:, :], f8")
def squared_exponential(left: Floats, right: Floats, variance: float) -> Floats:
    """The covariance `[n, m]` of coordinates that are in units of the lengthscales."""
    covariance = np.zeros((len(left), len(right)))
    axes = np.ascontiguousarray(right.T)
    for i in range(len(left)):
        row = covariance[i]
        for axis in range(len(axes)):
            here, there = left[i, axis], axes[axis]
            for j in range(len(row)):
                row[j] += (there[j] - here) ** 2
        for j in range(len(row)):
            row[j] = variance * math.exp(-0.5 * min(row[j], _FAR))
    return covariance


@_compiled("{matrix}, f8")
def grown(matrix: Floats, corner: float) -> Floats:
    """A square matrix with one more row and column, empty but for the corner."""
    size = len(matrix)
    result = np.zeros((size + 1, size + 1))
    for i in range(size):
        for j in range(size):
            result[i, j] = matrix[i, j]
    result[size, size] = corner
    return result


@_compiled("{matrix}, {vector}, f8")
def whitener_with(whitener: Floats, residual_row: Floats, root: float) -> Floats:
    """The inverse of a Cholesky factor that has gained the row `[*residual_row, root]`."""
    size = len(whitener)
    result = grown(whitener, 1 / root)
    for i in range(size):
        share = residual_row[i] / root
        for j in range(i + 1):
            result[size, j] -= share * whitener[i, j]
    return result


@_compiled("{matrix}, {vector}")
def gain_and_variance(covariance: Floats, row: Floats) -> tuple[Floats, float]:
    """The weights' covariance with one shot's true value, and that value's variance."""
    gain = np.empty(len(row))
    variance = 0.0
    for i in range(len(row)):
        total = 0.0
        for j in range(len(row)):
            total += covariance[i, j] * row[j]
        gain[i] = total
        variance += total * row[i]
    return gain, max(variance, 0.0)


@_compiled("{matrix}, {vector}, f8")
def downdate(covariance: Floats, gain: Floats, total: float) -> None:
    """Subtract gain gain' / total in place."""
    scaled = gain / math.sqrt(total)
    for i in range(len(gain)):
        row, share = covariance[i], scaled[i]
        for j in range(len(gain)):
            row[j] -= share * scaled[j]


@_compiled("{singles}, {vector}")
def at_candidates(features: Singles, weights: Floats) -> Floats:
    """`[n]`: the first rows of the features, weighted."""
    total = np.zeros(features.shape[1], np.float32)
    for i in range(len(weights)):
        row, weight = features[i], np.float32(weights[i])
        for j in range(len(total)):
            total[j] += weight * row[j]
    return total.astype(np.float64)


@_compiled("{singles}, {vector}, f8, f8, {vector}, {vector}")
def condition_candidates(
    features: Singles, gain: Floats, total: float, surprise: float, mean: Floats, variance: Floats
) -> Floats:
    """Carry the weights' rank-one update over to the candidates' `mean` and `variance`.

    Returns their covariance with the shot.
    """
    shared = at_candidates(features, gain)
    for j in range(len(shared)):
        mean[j] += shared[j] * (surprise / total)
        variance[j] -= shared[j] ** 2 / total
    return shared


@_compiled("{singles}, intp[::1], {vector}, f8")
def condition_covariances(
    covariances: Singles, indices: Indices, shared: Floats, total: float
) -> None:
    """Carry that update over to the `[k, n]` covariances of the candidates at `indices`."""
    for k, index in enumerate(indices):
        row, share = covariances[k], shared[index] / total
        for j in range(len(row)):
            row[j] -= share * shared[j]


@_compiled("{singles}, intp, {vector}, {vector}, f8")
def add_feature(features: Singles, linear: int, row: Floats, kernel: Floats, root: float) -> None:
    """Fill the next row of the features with the part of `kernel` that the others leave out."""
    explained = at_candidates(features[linear:], row[linear:])
    for j in range(len(kernel)):
        features[len(row), j] = (kernel[j] - explained[j]) / root


@_compiled("{singles}, intp, {matrix}, intp[::1], {singles}")
def covariances_with(
    features: Singles, linear: int, covariance: Floats, indices: Indices, kernel: Singles
) -> Singles:
    """`[k, n]` covariances. `kernel` is the residual's prior one, for what no anchor explains."""
    size = len(covariance)
    rows = np.empty((len(indices), size))
    for k, index in enumerate(indices):
        for i in range(size):
            rows[k, i] = features[i, index]
    weights = rows @ covariance
    for k in range(len(indices)):
        for i in range(linear, size):
            weights[k, i] -= rows[k, i]
    shared: Singles = weights.astype(np.float32) @ features[:size]
    for k in range(len(indices)):
        for j in range(shared.shape[1]):
            shared[k, j] += kernel[k, j]
    return shared


@_compiled("{singles}, {vector}, {vector}, {vector}")
def knowledge_gradient(
    covariances: Singles, values: Floats, variance: Floats, noise: Floats
) -> Floats:
    """`[n]`: by how much the best of `[k]` values may rise after a shot at each candidate."""
    first, count = values.argmax(), len(noise)
    per_sigma, move = np.empty(count, np.float32), np.empty(count, np.float32)
    for j in range(count):
        per_sigma[j] = 1 / math.sqrt(abs(variance[j]) + noise[j])
    rises, gradient = np.zeros((len(_SURPRISES), count), np.float32), np.zeros(count)
    for k in range(len(values)):
        lead = np.float32(values[k] - values[first])
        for j in range(count):
            move[j] = (covariances[k, j] - covariances[first, j]) * per_sigma[j]
            gradient[j] += _TIE_BREAK * abs(move[j])
        for case in range(len(rises)):
            rise, sigmas = rises[case], np.float32(_SURPRISES[case])
            for j in range(count):
                rise[j] = max(rise[j], lead + sigmas * move[j])
    for rise in rises:
        for j in range(count):
            gradient[j] += rise[j]
    return gradient


@_compiled("{matrix}, {matrix}, {vector}, {vector}, b1[::1], {vector}")
def on_model_scale(
    measured: Floats, sides: Floats, low: Floats, high: Floats, logs: Mask, weakest: Floats
) -> Floats:
    """`[n, k]` values within their limits, logged where `logs` says so.

    In place, it clears infinite values, marks bounds in `sides`, and lowers `weakest`.
    """
    values = np.empty(measured.shape)
    for k in range(len(logs)):
        for i in range(len(measured)):
            value = measured[i, k]
            if not abs(value) < _HUGE:
                measured[i, k] = values[i, k] = math.nan
                continue
            if sides[i, k] == 0:
                sides[i, k] = int(value >= high[k]) - int(value <= low[k])
            values[i, k] = value = min(max(value, low[k]), high[k])
            if value > 0 and not weakest[k] <= value:
                weakest[k] = value
        if not logs[k]:
            continue
        for i in range(len(measured)):
            if values[i, k] <= 0:
                # With no floor declared, zero says only that the shot was the weakest so far.
                values[i, k] = weakest[k]
                sides[i, k] = -1
            values[i, k] = math.log(values[i, k])
    return values


@_compiled("f8[:], b1[:]")
def best_among(scores: Floats, mask: Mask) -> int:
    """The index of the highest score in the mask, or 0 if it is empty."""
    best, highest = -1, -math.inf
    for index in range(len(scores)):
        if mask[index] and (best < 0 or scores[index] > highest):
            best, highest = index, scores[index]
    return max(best, 0)
