"""What the optimiser is told about a shot, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from numpy.typing import ArrayLike

from surrogate.errors import InputError

Z_95 = 1.959964  # standard deviations from the middle of a 95% interval to its ends


class ClosedNow(InputError):
    """No setting may be fired in the present context. Another context may allow some."""


class Estimate(NamedTuple):
    """A central value and its 95% interval, in the user's units.

    On a log scale `mean` is the geometric mean.
    """

    mean: float
    lo: float
    hi: float


@dataclass(frozen=True, slots=True)
class Rejection:
    """A proposal that scored above the one fired, but that the gate turned down.

    `blame` names the model input most at fault.
    """

    setpoint: dict[str, float]
    spread: float
    threshold: float
    blame: str


@dataclass(frozen=True, slots=True)
class Decision:
    """The next shot, and why."""

    setpoint: dict[str, float]
    prediction: dict[str, Estimate]  # for this one shot, scatter included; empty with no model yet
    spread: float | None = None  # None without a prior
    threshold: float | None = None
    admitted: bool = True  # False only when the gate advises
    supported: bool = False  # admitted for the measured shots nearby, in spite of its spread
    rejections: tuple[Rejection, ...] = ()
    reason: str = ""  # start, cover, probe, explore, exploit, check, repeat, burst or travel


@dataclass(frozen=True, slots=True)
class Observation:
    """A shot's result. An outcome that is absent, None, NaN or infinite is unmeasured."""

    shot_id: int
    setpoint: Mapping[str, float]
    outcomes: Mapping[str, float | None] = field(default_factory=dict)
    readback: Mapping[str, float] | None = None
    context: Mapping[str, float] | None = None
    spectrum: ArrayLike | None = None
    energy_mev: ArrayLike | None = None
    failed: bool = False  # fired and gave nothing, which the setting may be to blame for
    earlier: bool = False  # from another campaign: a warm start, whose ids do not count
    saturated: tuple[str, ...] = ()  # outcomes that are at least their value
    undetected: tuple[str, ...] = ()  # outcomes that are at most their value, or their floor


@dataclass(frozen=True, slots=True)
class Recommendation:
    """The model's best setting. The intervals are for the true value, without shot scatter."""

    setting: dict[str, float]
    goals: dict[str, Estimate]  # by the goal's text
    outcomes: dict[str, Estimate]
    feasible: bool = True  # whether the outcome constraints hold here, with a chance of about 80%


@dataclass(frozen=True, slots=True)
class Diagnostics:
    """What the model has learnt about the prior and the machine. Dicts are by outcome."""

    results: int
    trust: dict[str, float]  # 1: the prior's trends hold as they are. 0: they are ignored
    noise: dict[str, float]  # scatter at the best setting: relative on a log scale, else absolute
    drift: dict[str, float]  # expected wander at the best setting over 1,000 shots, same units
    knob_offsets: dict[str, float]  # by knob: what to add to a setting to get what the prior sees
    energy_scale: float | None  # measured energies over the model's, for goals on the spectrum
    presses_against_gate: str | None  # the input that keeps the search from a better setting
    dead_runs: tuple[tuple[int, int], ...]  # first and last shot id of each run of dead shots
    dead_shots: int
    converged: bool
    notices: tuple[str, ...]  # whatever of this the user should hear, in sentences
