"""The scale, linear or logarithmic, on which an input or an outcome is modelled."""

import re
from dataclasses import dataclass

import numpy as np

from surrogate.arrays import Array, Floats, namespace
from surrogate.spectra import FLUX_FLOOR_PER_M2

TINY = 1e-37  # still a normal number in single precision
OUTCOME_WORDS = re.compile(r"cut_?off|e_?max|max_?energy|flux|protons|yield|charge|dose", re.I)
_NOISE_SHARE = 0.05  # of a strong shot: how far below zero a beam's reading may fall by noise


@dataclass(frozen=True)
class Scale:
    """Linear, or the natural logarithm of a value held at `floor` from below."""

    log: bool = False
    floor: float = 0.0

    def forward(self, values: Array) -> Array:
        """From the user's units to the model's scale. Takes floats, arrays and tensors."""
        if not self.log:
            return values
        xp = namespace(values)
        return xp.log(xp.clip(values, max(self.floor, TINY), None))

    def inverse(self, values: Array) -> Array:
        """From the model's scale to the user's units."""
        return namespace(values).exp(values) if self.log else values


KNOWN_SCALES = {
    "a0": Scale(log=True),
    "tau_fs": Scale(),
    "n0_nc": Scale(log=True),
    "thickness_um": Scale(log=True),
    "preplasma_um": Scale(),
}


def log_scale(values: Floats) -> Scale:
    """A log scale whose floor, if any value is below detection, lies just under the weakest one.

    Negative values are noise, and raise the floor to their size.
    """
    if not (values <= 0).any():
        return Scale(True)
    noise = -values[values < 0].mean() if (values < 0).any() else 0.0
    return Scale(True, float(max(values[values > 0].min() / 2, noise)))


def input_scale(name: str, values: Floats) -> Scale:
    """Logarithmic for an input that spans over a decade and is more evenly spread that way."""
    if name in KNOWN_SCALES and values.min() > 0:
        return KNOWN_SCALES[name]
    positive = np.unique(values[values > 0])
    if values.min() < 0 or len(positive) < 3 or positive[-1] < 10 * positive[0]:
        return Scale()

    def lopsidedness(ordered: Floats) -> float:
        return abs(float((ordered.mean() - ordered[0]) / (ordered[-1] - ordered[0])) - 0.5)

    is_log = lopsidedness(np.log(positive)) < lopsidedness(positive) - 0.05
    return log_scale(values) if is_log else Scale()


def output_scale(name: str, values: Floats) -> Scale:
    """Logarithmic for a beam's outcome or one with a long tail, unless it is truly negative."""
    positive, is_beam = values[values > 0], bool(OUTCOME_WORDS.search(name))
    if len(np.unique(positive)) < 2:
        return Scale()
    if values.min() < -is_beam * _NOISE_SHARE * np.quantile(positive, 0.9):
        return Scale()
    if name == "flux_per_m2" and np.median(positive) > 100 * FLUX_FLOOR_PER_M2:
        return Scale(True, FLUX_FLOOR_PER_M2)

    def skewness(sample: Floats) -> float:
        centred = (sample - sample.mean()) / np.ptp(sample)
        return abs(float((centred**3).mean() / centred.std() ** 3))

    is_log = is_beam or skewness(np.log(positive)) < skewness(positive) + 0.3
    return log_scale(values) if is_log and positive.max() > 1.5 * positive.min() else Scale()
