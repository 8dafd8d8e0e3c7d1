"""The sections of a campaign file that say what to search."""

import math
import os
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from adapters.settings import Section

PathText = Annotated[
    str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)
]


def _require(condition: object, cure: str) -> None:
    if not condition:
        raise ValueError(cure)


def _require_order(section: Section, low: str, high: str) -> None:
    lower, upper = getattr(section, low), getattr(section, high)
    if lower is not None and upper is not None:
        _require(lower < upper, f"{low} ({lower:g}) must be less than {high} ({upper:g}).")


class KnobSection(Section):
    """A value that loopctl sets: from `min` to `max`, or one of `values`."""

    min: float | None = None
    max: float | None = None
    step: float | None = Field(default=None, gt=0)
    values: tuple[float, ...] | None = None
    ordered: bool = True
    log: bool = False
    unit: str = ""
    start: float | None = None
    max_move: float | None = Field(default=None, gt=0)
    speed_per_s: float | None = Field(default=None, gt=0)
    jitter: float = Field(default=0.0, ge=0)

    @property
    def bounds(self) -> tuple[float, float]:
        if self.values:
            return min(self.values), max(self.values)
        assert self.min is not None and self.max is not None
        return self.min, self.max

    @field_validator("values", mode="before")
    @classmethod
    def _no_words(cls, values: Any) -> Any:
        words = isinstance(values, list | tuple) and any(str(v)[:1].isalpha() for v in values)
        _require(not words, "give numbers. Number the targets, and add ordered = false.")
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.values is None:
            _require(None not in (self.min, self.max), "give min and max, or a list of values.")
            _require(self.ordered, "ordered = false needs a list of values.")
            _require_order(self, "min", "max")
        else:
            _require(
                (self.min, self.max, self.step) == (None, None, None),
                "give either values, or min, max and step.",
            )
            _require(
                len(set(self.values)) > 1,
                "list two or more different values, or move it to [constants].",
            )
            _require(self.ordered or not self.jitter, "values without an order cannot jitter.")
        low, high = self.bounds
        _require(math.isfinite(high - low), "the range is too wide. Narrow it.")
        _require(low > 0 or not self.log, "log = true needs a range above zero.")
        _require(
            (self.step or 0) <= (high - low) * (1 + 1e-9), "step exceeds the range. Reduce it."
        )
        if self.start is not None:
            _require(low <= self.start <= high, f"start must lie from {low:g} to {high:g}.")
            _require(not self.values or self.start in self.values, "start must be one of values.")
        if self.max_move is not None:
            gaps = [b - a for a, b in pairwise(sorted(self.values or ()))] or [self.step or 0]
            _require(
                self.max_move * (1 + 1e-9) >= max(gaps),
                f"max_move must be at least {max(gaps):g}, or the next value is out of reach.",
            )
        return self


class Context(Section):
    """A value that is measured but not set. The range is its usual one, not a limit."""

    min: float
    max: float
    unit: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_order(self, "min", "max")
        return self


class Outcome(Section):
    """A measured value, or one that loopctl takes from each shot's spectrum."""

    unit: str = ""
    log: bool | None = None  # None: as the prior has it, or else linear
    floor: float | None = None
    ceiling: float | None = None
    prior: str | None = None
    spectrum: Literal["cutoff", "count", "mean", "spread", "mismatch"] | None = None
    window_mev: tuple[float, float] | None = None
    wanted: tuple[tuple[float, float], ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_order(self, "floor", "ceiling")
        for key in ("floor", "ceiling"):
            limit = getattr(self, key)
            _require(not self.log or limit is None or limit > 0, f"log = true needs {key} > 0.")
        _require(not (self.spectrum and self.prior), "remove prior: the spectra supply it.")
        if self.window_mev is not None:
            _require(
                self.spectrum not in (None, "cutoff"),
                'window_mev needs spectrum = "count", "mean", "spread" or "mismatch".',
            )
            _require(
                0 <= self.window_mev[0] < self.window_mev[1], "write window_mev as [low, high]."
            )
        _require(
            (self.spectrum == "mismatch") == (self.wanted is not None),
            'spectrum = "mismatch" and wanted = [[energy_mev, dN/dE], ...] go together.',
        )
        if self.wanted is not None:
            _require(
                len(self.wanted) > 1
                and all(0 <= a[0] < b[0] for a, b in pairwise(self.wanted))
                and min(height for _, height in self.wanted) >= 0
                and max(height for _, height in self.wanted) > 0,
                "wanted needs two or more [energy_mev, dN/dE] pairs, in order of rising energy, "
                "none negative and not all zero.",
            )
        return self


class Goal(Section):
    """An outcome, or an expression of outcomes, to maximise, minimise or explore."""

    maximize: str | None = None
    minimize: str | None = None
    explore: str | None = None
    quantile: float | None = Field(default=None, gt=0, lt=1)

    @property
    def text(self) -> str:
        """The expression, which also names the goal in results."""
        return self.maximize or self.minimize or self.explore or ""

    @property
    def sign(self) -> float:
        return -1.0 if self.minimize else 1.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require(
            sum(map(bool, (self.maximize, self.minimize, self.explore))) == 1,
            "give exactly one of maximize, minimize and explore.",
        )
        _require(
            not (self.explore and self.quantile), "remove quantile: explore has no use for it."
        )
        return self


class LearnGoal(Section):
    """In place of goals: choose the runs that most improve an ensemble, and write it."""

    outputs: tuple[str, ...] = ()  # none: every outcome but cost_s
    extend: PathText | None = None
    favour_high: str | None = None
    per_cost: bool = False
    test: PathText | None = None
    model: PathText = "model"


class Constraint(Section):
    """Keep an expression of knobs or outcomes above or below a value."""

    keep: str
    above: float | None = None
    below: float | None = None
    critical: bool = False

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.above is None else self.above,
            math.inf if self.below is None else self.below,
        )

    def holds(self, values: Any) -> Any:
        """For a number or an array. Rounding is forgiven, so that 0.1 + 0.2 is not above 0.3."""
        low, high = self.bounds
        return (values >= low - 1e-14 * abs(low)) & (values <= high + 1e-14 * abs(high))

    def __str__(self) -> str:
        limits = (("above", self.above), ("below", self.below))
        return f"{self.keep} " + " and ".join(f"{w} {v:g}" for w, v in limits if v is not None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require((self.above, self.below) != (None, None), "give above, below or both.")
        _require_order(self, "above", "below")
        return self


class Experiment(Section):
    """What the experiment is like, so that loopctl can say where the model differs."""

    wavelength_um: float | None = Field(default=None, gt=0)
    angle_deg: float | None = Field(default=None, ge=0, lt=90)
    material: str | None = None


class PriorSection(Section):
    """The ensemble, and how its inputs follow from the knobs."""

    model: PathText = "shipped"
    inputs: dict[str, str] = Field(default_factory=dict)
    spectrum_factor: str = "1"
    experiment: Experiment = Experiment()

    @field_validator("inputs", mode="before")
    @classmethod
    def _numbers_are_expressions(cls, inputs: Any) -> Any:
        if not isinstance(inputs, dict):
            return inputs
        return {k: str(v) if type(v) in (int, float) else v for k, v in inputs.items()}


class GateSection(Section):
    """What happens to a proposal on which the ensemble's members disagree."""

    mode: Literal["reject", "advise"] = "reject"
    support_shots: int = Field(default=5, ge=1)


class Diagnostic(Section):
    """The spectrometer. Its units may be arbitrary."""

    min_mev: float = Field(default=0.0, ge=0)
    max_mev: float | None = None
    noise_floor: float | None = Field(default=None, ge=0)
    unit: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_order(self, "min_mev", "max_mev")
        return self


class MachineSection(Section):
    """How the machine fires."""

    burst: int = Field(default=1, ge=1)
    shot_time_s: float = Field(default=1.0, gt=0)
    drift: bool = True
