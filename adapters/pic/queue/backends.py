"""The back ends for the standard problem, and the choice among all back ends."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from adapters.pic.case import INPUTS, LIMITS, Case, Run
from adapters.pic.queue.backend import Backend, ProgramBackend
from adapters.pic.queue.result import Output
from adapters.pic.queue.template import Template
from surrogate.errors import InputError
from surrogate.plasma import STANDARD_WAVELENGTH_UM

OUTCOMES = ("e_max_mev", "flux_per_m2", "transmission")


class _StandardProblem(Backend):
    wavelength_um: float = STANDARD_WAVELENGTH_UM

    @property
    def input_limits(self) -> dict[str, tuple[float, float]]:
        return {name: LIMITS[name][:2] for name in INPUTS}

    @property
    def outcome_names(self) -> list[str]:
        return list(OUTCOMES)

    def case(self, inputs: Mapping[str, float]) -> Case:
        return Case.from_row({"wavelength_um": self.wavelength_um, **inputs})


def _output(run: Run) -> Output:
    return Output(
        outcomes={name: getattr(run, name) for name in OUTCOMES},
        energy_mev=run.energy_mev.tolist(),
        spectrum=run.spectrum.tolist(),
        cost_s=run.cost_s,
        labels={"solver": run.solver, **run.settings},
    )


class BuiltIn(_StandardProblem):
    """loopctl's own 1D solver. It is imported late, because numba takes a while to load."""

    kind: Literal["builtin"] = "builtin"

    def run(self, inputs: Mapping[str, float], seed: int, folder: Path) -> Output:
        from adapters.pic.solver import simulate

        return _output(simulate(self.case(inputs), seed))

    def identity(self) -> dict[str, Any]:
        from adapters.pic.solver import SOLVER_VERSION

        return {**super().identity(), "version": SOLVER_VERSION}

    def time_limit_s(self, inputs: Mapping[str, float]) -> float | None:
        """The solver writes nothing as it goes, so only the time can show that it hangs."""
        from adapters.pic.solver import estimate_cost_s

        if self.timeout_s:
            return self.timeout_s
        try:
            return 600.0 + 100.0 * estimate_cost_s(self.case(inputs))
        except InputError:
            return None  # the worker refuses this case, and records why


class WarpX(_StandardProblem, ProgramBackend):
    """WarpX on a generated deck. `launcher` goes before its command, such as `mpirun -n 4`."""

    kind: Literal["warpx"] = "warpx"
    dimensions: Literal[1, 2] = 1
    launcher: tuple[str, ...] = ()

    @property
    def programs(self) -> list[str]:
        return [*self.launcher[:1]] or [f"warpx.{self.dimensions}d"]

    def prepare(
        self, inputs: Mapping[str, float], seed: int, folder: Path
    ) -> tuple[Sequence[str], str]:
        from adapters.pic import warpx

        warpx.write_deck(self.case(inputs), folder, self.dimensions, seed)
        return [*self.launcher, *warpx.command(self.dimensions)], ""

    def read(self, inputs: Mapping[str, float], seed: int, folder: Path) -> Output:
        from adapters.pic import warpx

        return _output(warpx.read_run(folder))


AnyBackend = Annotated[BuiltIn | WarpX | Template, Field(discriminator="kind")]
