"""What is known of the solvers whose runs a model learns: which agree, and where ours is low."""

import re
from collections.abc import Mapping
from typing import Any

BUILT_IN_SOLVER = "loopctl-pic"

# A sharp, dense surface absorbs so little that its few hot electrons are only a handful of
# particles. The cutoff there rises by about a sixth with every fourfold number.
_SHARP_BELOW_WAVELENGTHS = 0.03
_DENSE_ABOVE_NC_PER_A0 = 2.0


def solvers_agree(one: str, other: str) -> bool:
    """Whether two solvers' names differ at most in a last ".N" of the version."""
    return len({re.sub(r"\.\d+$", "", name) for name in (one, other)}) == 1


def has_sharp_surface(case: Mapping[str, Any]) -> Any:
    """Whether the light meets a dense target with next to no pre-plasma. Takes columns too."""
    dense_up_to_a0 = case["n0_nc"] / _DENSE_ABOVE_NC_PER_A0
    is_sharp = case["preplasma_um"] < _SHARP_BELOW_WAVELENGTHS * case["wavelength_um"]
    return (dense_up_to_a0 > case["a0"]) & (dense_up_to_a0 > 1) & is_sharp


def is_unconverged(case: Mapping[str, Any]) -> Any:
    """Whether the built-in solver gives only lower bounds there. Takes columns too."""
    return (case["a0"] > 0) & has_sharp_surface(case)


def lower_bound_notice(wavelength_um: float) -> str:
    """What whoever uses an unconverged case's figures must know."""
    return (
        f"Not converged: with under {_SHARP_BELOW_WAVELENGTHS * wavelength_um:.2g} um of "
        "pre-plasma on a dense target, take cutoff and flux as lower bounds. Finer runs have given "
        "up to 1.5 times the cutoff and 2.6 times the flux, still rising. Give the real "
        "pre-plasma, or simulate at a higher refinement."
    )
