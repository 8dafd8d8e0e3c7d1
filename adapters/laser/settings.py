"""The virtual laser's options, as a campaign file or `loopctl serve laser` gives them."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

TruthName = Literal["pic", "analytic", "live"]


class LaserSettings(BaseModel):
    """docs/virtual-laser.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    truth: TruthName = "pic"
    seed: int = Field(default=0, ge=0)
    rate_hz: float = Field(default=10.0, ge=0, le=1e5)
    scatter: float = Field(default=0.15, ge=0, le=10)
    dead_share: float = Field(default=0.01, ge=0, le=1)
    drift_um_per_shot: float = 0.0
    spectrum_bins: int = Field(default=0, ge=0, le=65_536)
    travel_s: float = Field(default=0.0, ge=0)
