"""The back ends for the standard problem, and the choice among all back ends."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from adapters.pic.case import INPUTS, LIMITS, Case, Run
from adapters.pic.queue.backend import Backend, ProgramBackend
from adapters.pic.queue.result import Output
from adapters.pic.queue.template import Template
from surrogate.errors import InputError
from surrogate.plasma import STANDARD_WAVELENGTH_UM

SNAPSHOTS_NAME = "snapshots.h5"
OUTCOMES = ("e_max_mev", "flux_per_m2", "transmission")


class _StandardProblem(Backend):
    wavelength_um: float = STANDARD_WAVELENGTH_UM

    @property
    def input_limits(self) -> dict[str, tuple[float, float]]:
        return {name: LIMITS[name][:2] for name in INPUTS}

    @property
    def outcome_names(self) -> list[str]:
        return list(OUTCOMES)

    @property
    def constants(self) -> dict[str, float]:
        return {"wavelength_um": self.wavelength_um}

    def identity(self) -> dict[str, Any]:
        return super().identity() | self.model_dump(include={"kind", "wavelength_um"})

    def case(self, inputs: Mapping[str, float]) -> Case:
        return Case.from_row({**self.constants, **inputs})


def _output(run: Run) -> Output:
    # The wavelength is no input, so a table would otherwise pass for one of the standard laser.
    is_standard = run.case.wavelength_um == STANDARD_WAVELENGTH_UM
    laser = {} if is_standard else {"wavelength_um": run.case.wavelength_um}
    return Output(
        outcomes={name: getattr(run, name) for name in OUTCOMES},
        energy_mev=run.energy_mev.tolist(),
        spectrum=run.spectrum.tolist(),
        cost_s=run.cost_s,
        labels={"solver": run.solver, **run.settings, **laser},
    )


class BuiltIn(_StandardProblem):
    """loopctl's own 1D solver. It is imported late, because numba takes a while to load."""

    kind: Literal["builtin"] = "builtin"
    refinement: PositiveFloat = 1.0
    snapshots: NonNegativeInt = 0  # of density, fields and phase space

    def run(self, inputs: Mapping[str, float], seed: int, folder: Path) -> Output:
        from adapters.pic.solver import simulate

        if not self.snapshots:
            return _output(simulate(self.case(inputs), seed, self.refinement))
        from adapters.pic.solver.snapshots import record

        run, frames = record(self.case(inputs), seed, self.refinement, self.snapshots)
        frames.save(folder / SNAPSHOTS_NAME)
        return _output(run)

    @property
    def solver(self) -> str:
        from adapters.pic.solver import SOLVER_VERSION

        return SOLVER_VERSION

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "version": self.solver}

    def time_limit_s(self, inputs: Mapping[str, float]) -> float | None:
        """The solver writes nothing as it goes, so only the time can show that it hangs."""
        from adapters.pic.solver import estimate_cost_s

        if self.timeout_s:
            return self.timeout_s
        try:
            return 600.0 + 100.0 * estimate_cost_s(self.case(inputs), self.refinement)
        except InputError:
            return None  # the worker refuses this case, and records why


class WarpX(_StandardProblem, ProgramBackend):
    """WarpX on a generated deck. `launcher` goes before its command, such as `mpirun -n 4`."""

    kind: Literal["warpx"] = "warpx"
    dimensions: Literal[1, 2] = 1
    cell_nm: PositiveFloat | None = None
    spot_um: PositiveFloat = 4.0
    launcher: tuple[str, ...] = ()

    @property
    def solver(self) -> str:
        from adapters.pic import warpx

        return warpx.solver_name(self.dimensions)

    @property
    def constants(self) -> dict[str, float]:
        return super().constants | ({"spot_um": self.spot_um} if self.dimensions == 2 else {})

    @property
    def programs(self) -> list[str]:
        return [*self.launcher[:1]] or [f"warpx.{self.dimensions}d"]

    def prepare(
        self, inputs: Mapping[str, float], seed: int, folder: Path
    ) -> tuple[Sequence[str], str]:
        from adapters.pic import warpx

        case = self.case(inputs)
        warpx.write_deck(
            case, folder, self.dimensions, seed, cell_nm=self.cell_nm, spot_um=self.spot_um
        )
        return [*self.launcher, *warpx.command(self.dimensions)], ""

    def inputs_of(self, folder: Path) -> dict[str, float]:
        from adapters.pic import warpx

        setup = warpx.read_setup(folder)
        return {"seed": setup.seed, **{name: getattr(setup.case, name) for name in INPUTS}}

    def read(self, inputs: Mapping[str, float], seed: int, folder: Path) -> Output:
        from adapters.pic import warpx

        return _output(warpx.read_run(folder))


AnyBackend = Annotated[BuiltIn | WarpX | Template, Field(discriminator="kind")]
