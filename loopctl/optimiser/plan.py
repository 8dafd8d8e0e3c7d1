"""A plan, the request that it answers, and the recipe that rebuilds it without a fit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from loopctl.optimiser.candidates import Candidates, Knowledge
from loopctl.optimiser.cover import SAME_SETTING, lay_out, spare_settings
from loopctl.optimiser.history import SUCCESS, Results
from loopctl.optimiser.hyper import Hyper
from loopctl.optimiser.jams import JITTER
from loopctl.optimiser.model import OutcomeModel, Weighed
from loopctl.optimiser.pools import Pools
from loopctl.optimiser.prior import Alignment
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats, Mask, squared_distances
from surrogate.errors import InputError

RECIPE_FORMAT = 1
FIT_POOLS = 160
_SETTLED_POOLS = 448
_ALL_POOLS = 576
_FEWEST_TO_JUDGE, _MOST_TO_JUDGE = 3, 60  # pools. Later, few shots that matter stand alone
_OPEN_TO_CORRECTION = 256  # the latest results, which are pooled afresh for every plan


class Recipe(BaseModel):
    """What the planner found. With the results that it had, this fixes the whole plan."""

    format: int = RECIPE_FORMAT
    covered: int  # results
    caught_up: tuple[int, ...] = ()  # where each block of later results ended
    model_hash: str | None
    context: tuple[float, ...]
    alignment: Alignment
    hypers: dict[str, Hyper]
    peaks: tuple[tuple[float, ...], ...]  # points, the best setting's first
    reads_jitter: bool = True  # whether readbacks show it. If not, it is in the learnt noise

    @classmethod
    def read(cls, stored: bytes) -> "Recipe":
        try:
            version = _Version.model_validate_json(stored).format
            if version > RECIPE_FORMAT:
                raise InputError(f"This plan has the newer format {version}. Update loopctl.")
            return cls.model_validate_json(stored)
        except ValidationError:
            raise InputError("A stored plan is damaged. Restore the record from a copy.") from None


class _Version(BaseModel):
    format: int


class Settled(NamedTuple):
    """The first `results` results, pooled once and for all."""

    results: int
    pools: dict[str, Pools]


class Pooled(NamedTuple):
    """Each outcome's pools: for the next plan, for the weights, and fewer for the fit."""

    settled: Settled
    fine: dict[str, Pools]
    coarse: dict[str, Pools]


@dataclass(frozen=True)
class PlanRequest:
    """All that the planner needs beside the scene. It holds no result that is settled."""

    settled: Settled
    results: Results
    previous: Recipe | None
    context: Floats
    reads_jitter: bool = True

    @property
    def covered(self) -> int:
        return self.results.start + len(self.results)

    def pooled(self, scene: Scene) -> Pooled:
        space, by_time = scene.space, scene.setup.problem.machine.drift
        start, end = self.settled.results, self.covered
        middle = max(start, end - _OPEN_TO_CORRECTION)
        pooled = Pooled(Settled(middle, {}), {}, {})
        for name in self.results.names:
            old = self.results.pools(name, start, middle)
            old = self.settled.pools[name] + old if start else old
            timed = by_time and name != SUCCESS
            pooled.settled.pools[name] = old = old.merged(space, _SETTLED_POOLS, timed)
            pools = (old + self.results.pools(name, middle, end)).tamed()
            pooled.coarse[name] = pooled.fine[name] = pools.merged(space, FIT_POOLS, timed)
            if name in scene.setup.responses:
                pooled.fine[name] = pools.merged(space, _ALL_POOLS, timed)
        return pooled


@dataclass(frozen=True)
class PlanFailure:
    """The planner raised an error or died. The last good plan goes on."""

    message: str

    @classmethod
    def of(cls, error: Exception) -> "PlanFailure":
        return cls(f"{type(error).__name__}: {error}")


class Plan:
    """A posterior that is cheap to update, and candidates. The shot loop changes it in place."""

    def __init__(
        self, scene: Scene, recipe: Recipe, pooled: Pooled, knowledge: Knowledge, share: float = 1.0
    ) -> None:
        self.contents, self.settled, self.knowledge = recipe, pooled.settled, knowledge
        self.context = np.array(recipe.context)
        self.absorbed = recipe.covered
        lead = next(iter(scene.setup.responses))
        self.fitted_shots = float(knowledge.measured.count.sum())
        self.fitted_own_shots = float(knowledge.measured.count @ (1 - knowledge.measured.earlier))
        # With no prior and no shots, a model does not even know its outcome's units.
        self.informed = [
            name
            for name in scene.setup.responses
            if len(pooled.fine[name]) or knowledge.models[name].structure.layout
        ]
        peaks = np.array(recipe.peaks).reshape(-1, scene.space.size)
        measured = pooled.coarse[lead].points
        settings, tried = lay_out(scene, self.context, peaks, measured, recipe.covered, share)
        self._laid_out = len(settings)
        self.proven = np.flatnonzero(tried)  # candidates that have given a whole result
        self._offer(scene, settings, tried)
        if SUCCESS in knowledge.models and len(self.proven):
            fired, at = pooled.fine[SUCCESS], self.candidates.outlook.points[self.proven]
            distances = squared_distances(at, fired.points)
            repeats = distances <= distances.min(1, keepdims=True) + JITTER**2
            self.proven = self.proven[(repeats & (fired.value > 0)).any(1)]
        # These candidates count as untried, so each is fired once more.
        knobs = slice(scene.space.knob_count)
        points = self.candidates.outlook.points[: self._laid_out]
        distances = squared_distances(knowledge.suspects[:, knobs], points[:, knobs])
        self.suspects: list[int] = distances.argmin(1).tolist()
        self.candidates.tried[self.suspects] = False

    def _offer(self, scene: Scene, settings: Floats, tried: Mask) -> None:
        if len(spare := spare_settings(scene, settings, self.context)):
            settings, tried = np.vstack([settings, spare]), np.pad(tried, (0, len(spare)))
        self.candidates = Candidates(scene, self.knowledge, settings, tried)

    def recipe(self) -> bytes:
        """A few kilobytes of JSON, from which `Optimiser.rebuild` makes this plan again."""
        return self.contents.model_dump_json().encode()

    def move_to_context(self, scene: Scene, context: Floats) -> None:
        kept = slice(self._laid_out)
        settings = scene.space.with_context(self.candidates.settings[kept], context)
        self.context = context
        self._offer(scene, settings, self.candidates.tried[kept])

    def locate(self, scene: Scene, settings: Floats) -> list[int]:
        """The index of each setting among the candidates, which take on any that they lack."""
        unique, inverse = np.unique(settings, axis=0, return_inverse=True)
        same = (unique[:, None] == self.candidates.settings).all(2)
        indices, missing = same.argmax(1), ~same.any(1)
        if missing.any():
            new = unique[missing]
            indices[missing] = len(self.candidates) + np.arange(len(new))
            more = Candidates(scene, self.knowledge, new, np.zeros(len(new), bool))
            # A pending shot may belong to another context, where nothing can be fired now.
            here = (new[:, scene.space.knob_count :] == self.context).all(1)
            more.verdicts.allowed &= here
            more.verdicts.open &= here
            self.candidates.extend(more)
        located: list[int] = indices[inverse.ravel()].tolist()
        return located

    def catch_up(self, scene: Scene, results: Results) -> None:
        """Take in a block of results that arrived during planning, and note it in the recipe."""
        self.absorb(scene, results)
        caught_up = (*self.contents.caught_up, self.absorbed)
        self.contents = self.contents.model_copy(update={"caught_up": caught_up})

    def absorb(
        self, scene: Scene, results: Results, aimed_at: int | None = None, expected: bool = False
    ) -> None:
        """Condition on results, each at its readback. A single one may name its candidate."""
        outlook = self.candidates.outlook
        linear_rows = None
        for number, row in enumerate(results.rows):
            point = row["point"]
            exact = aimed_at is not None and point.tolist() == outlook.points[aimed_at].tolist()
            for name, value, side, counted in zip(
                results.names,
                row["values"].tolist(),
                row["sides"].tolist(),
                row["counted"].tolist(),
                strict=True,
            ):
                if (tracker := outlook.trackers.get(name)) is None or row["earlier"]:
                    continue
                tracker.tick()
                if counted or value != value or (name == SUCCESS and row["success_weight"] < 0.4):
                    continue
                if aimed_at is not None and exact:
                    tracker.observe_candidate(aimed_at, value, side, expected)
                    continue
                linear = None if aimed_at is None else tracker.linear_row_near(aimed_at, point)
                if linear is None:
                    linear_rows = linear_rows or self.knowledge.linear_rows(
                        scene, results.rows["point"]
                    )
                    linear = linear_rows[name][number]
                tracker.observe_point(point, linear, value, side, expected)
        self.absorbed = results.start + len(results)


def new_model(scene: Scene, name: str, hyper: Hyper, alignment: Alignment) -> OutcomeModel:
    structure = scene.structure(name)
    return OutcomeModel(structure, hyper, structure.weight_terms(alignment, scene.setup.without))


def learn(scene: Scene, recipe: Recipe, pooled: Pooled) -> Knowledge:
    """Condition each of the recipe's models on its pools."""
    models = {}
    suspects = np.empty((0, scene.space.size))
    for name, hyper in recipe.hypers.items():
        models[name] = model = new_model(scene, name, hyper, recipe.alignment)
        pools = pooled.fine[name]
        prior_rows = (
            scene.prior_rows(pools.points, recipe.alignment) if model.structure.layout else {}
        )
        linear_rows = model.structure.linear_rows(hyper, pools.points, prior_rows.get(name))
        model.condition_on_pools(pools, linear_rows, recipe.covered)
        if model.structure.layout and _FEWEST_TO_JUDGE <= len(pools) <= _MOST_TO_JUDGE:
            expected = hyper.model_copy(update={"values": model.structure.expected_values()})
            unbent = new_model(scene, name, expected, recipe.alignment)
            weighed = unbent.condition_on_pools(pools, linear_rows, recipe.covered)
            suspects = np.vstack([suspects, pools.points[_lone_surprises(pools, weighed)]])
    measured = pooled.fine[next(iter(scene.setup.responses))]
    return Knowledge(models, recipe.alignment, measured, suspects, recipe.reads_jitter)


def _lone_surprises(pools: Pools, weighed: Weighed) -> Mask:
    """Outliers that no other shot is near. A fit may bend to one, and the search never go back."""
    is_lone = (squared_distances(pools.points, pools.points) < SAME_SETTING**2).sum(1) == 1
    lone: Mask = is_lone & (weighed.extra_noise > 0) & (pools.side == 0) & (pools.earlier == 0)
    return lone
