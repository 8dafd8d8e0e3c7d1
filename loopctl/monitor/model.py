"""A campaign's model, rebuilt from a digest without a fit, and so without torch."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopctl.campaign.observations import finite, observation, with_spectrum
from loopctl.campaign.recorded import with_model
from loopctl.monitor.digest import Digest
from loopctl.optimiser import Optimiser
from loopctl.optimiser.advice import forecast
from loopctl.optimiser.goals import Quantity
from loopctl.optimiser.history import History
from loopctl.optimiser.intake import Intake
from loopctl.optimiser.plan import Plan, PlanRequest, Pooled, Recipe, Settled, learn
from loopctl.optimiser.space import Floats, Mask, Space, overlay
from loopctl.optimiser.start import blank_recipe
from loopctl.problem import Z_95, Observation
from loopctl.record.reader import Record
from surrogate.ensemble import Ensemble

_POOLS = 384
_CANDIDATE_SHARE = 0.02  # nothing is proposed here, so a plan needs next to no candidates
_PROFILE_POINTS = 40


class View(NamedTuple):
    """One quantity at some settings, in the user's units."""

    value: Floats
    low: Floats  # the 95% interval of the true value
    high: Floats
    admitted: Mask


class Model(ABC):
    """What a campaign believes about any setting."""

    quantities: list[str]  # goals and outcomes, the foremost first
    ensemble: Ensemble | None

    def __init__(self, digest: Digest) -> None:
        self.space = space = Space(digest.file)
        through = space.nearest_settings(np.full((1, space.size), 0.5))[0].tolist()
        latest = next((r.context for r in reversed(digest.results.values()) if r.context), {})
        known = finite(latest) | (digest.status.get("best") or {})
        self.through = np.array(overlay(through, space.names, known))

    @abstractmethod
    def view(self, quantity: str, settings: Floats) -> View:
        """`quantity` at `[n, size]` settings."""

    @abstractmethod
    def is_log(self, quantity: str) -> bool: ...

    @abstractmethod
    def ensemble_inputs(self, settings: Floats) -> tuple[Floats, Floats]:
        """The ensemble's `[n, d]` inputs, and `[n]` factors on its spectra."""

    def axis(self, name: str, points: int) -> Floats:
        """Values across a knob's or a context value's range: only those that can be set."""
        index = self.space.names.index(name)
        line = np.repeat(np.linspace(0, 1, points)[:, None], self.space.size, 1)
        if index < self.space.knob_count and (values := self.space.knobs[index].values):
            return np.unique(values)
        return np.unique(self.space.nearest_settings(line)[:, index])

    def scan(self, quantity: str, names: Sequence[str], points: int) -> tuple[list[Floats], View]:
        """A grid along `names`, through the best setting. NaN where a constraint forbids it."""
        axes = [self.axis(name, points) for name in names]
        grids = np.meshgrid(*axes)
        settings = np.tile(self.through, (grids[0].size, 1))
        for name, grid in zip(names, grids, strict=True):
            settings[:, self.space.names.index(name)] = grid.ravel()
        *values, admitted = self.view(quantity, settings)
        allowed = self.space.allowed(settings)
        shown = (np.where(allowed & np.isfinite(each), each, np.nan) for each in values)
        return axes, View(*(each.reshape(grids[0].shape) for each in (*shown, admitted | ~allowed)))

    def profiles(self, quantity: str) -> dict[str, tuple[Floats, View]]:
        scans = {name: self.scan(quantity, [name], _PROFILE_POINTS) for name in self.space.names}
        return {name: (axes[0], view) for name, (axes, view) in scans.items()}

    def by_influence(self, quantity: str) -> list[str]:
        """The knobs, those first that change `quantity` most inside the gate; then the context."""

        def swing(view: View) -> float:
            values = view.value[view.admitted & np.isfinite(view.value)]
            return float(np.ptp(values)) if len(values) else 0.0

        profiles, space = self.profiles(quantity), self.space
        knobs = sorted(space.knob_names, key=lambda name: -swing(profiles[name][1]))
        return [*knobs, *space.names[space.knob_count :]]


class Optimised(Model):
    """The latest plan's hyperparameters, conditioned on the digest's shots."""

    def __init__(self, digest: Digest, optimiser: Optimiser, recipe: Recipe | None) -> None:
        super().__init__(digest)
        self._scene = scene = optimiser.scene
        self.ensemble = scene.prior.ensemble if scene.prior else None
        history = History(scene.space.size, tuple(scene.setup.recorded))
        context = self.through[scene.space.knob_count :]
        seen, clock = _observations(digest) if recipe else ([], np.empty(0))
        if seen:
            Intake(scene.setup, history).take(seen, context, None, None)
        results, nothing = history.results(0, len(history)), Settled(0, {})
        recipe = recipe or blank_recipe(scene, PlanRequest(nothing, results, None, context))
        recipe = recipe.model_copy(update={"covered": int(clock.max(initial=-1)) + 1})
        pools = {}
        for name in results.names:
            each = results.pools(name, 0, len(results))
            each = dataclasses.replace(each, clock=clock[each.clock.astype(int)])
            pools[name] = each.merged(scene.space, _POOLS, digest.file.machine.drift)
        pooled = Pooled(nothing, pools, pools)
        self._plan = Plan(scene, recipe, pooled, learn(scene, recipe, pooled), _CANDIDATE_SHARE)
        self._file, informed = digest.file, self._plan.informed
        goals = [
            g.text for g in self._file.goals if {*self._file.outcomes_in(g.text)} <= {*informed}
        ]
        self.quantities = list(dict.fromkeys([*goals, *informed]))

    def view(self, quantity: str, settings: Floats) -> View:
        setup, seen = self._scene.setup, forecast(self._scene, self._plan, settings)
        means = {name: each.mean for name, each in seen.outcomes.items()}
        deviations = {name: each.sd for name, each in seen.outcomes.items()}
        measure = Quantity(self._file.expression(quantity), setup.space, setup.responses)
        value, sd = measure.value(settings, means), measure.deviation(settings, means, deviations)
        middle, low, high = (measure.in_units(value + z * sd) for z in (0, -Z_95, Z_95))
        return View(middle, low, high, seen.admitted)

    def is_log(self, quantity: str) -> bool:
        response = self._scene.setup.responses.get(quantity)
        return bool(response and response.log)

    def ensemble_inputs(self, settings: Floats) -> tuple[Floats, Floats]:
        assert self._scene.prior
        mapping = self._scene.prior.mapping
        factor = mapping.spectrum_factor.evaluate(self.space.columns(settings))
        return mapping.physics_inputs(settings), factor + np.zeros(len(settings))


class Learnt(Model):
    """The ensemble that a learning campaign has trained last."""

    ensemble: Ensemble

    def __init__(self, digest: Digest, ensemble: Ensemble) -> None:
        super().__init__(digest)
        self.ensemble = ensemble
        self.quantities = [name for name in digest.file.outcomes if name in ensemble.outputs]

    def view(self, quantity: str, settings: Floats) -> View:
        belief = self.ensemble.belief(self.ensemble_inputs(settings)[0])
        column, scale = self.ensemble.outputs.index(quantity), self.ensemble.scales[quantity]
        mean, sd = belief.mean[:, column].astype(float), belief.epistemic_sd[:, column]
        middle, low, high = (scale.inverse(mean + z * sd) for z in (0, -Z_95, Z_95))
        return View(middle, low, high, belief.spread <= self.ensemble.gate.threshold)

    def is_log(self, quantity: str) -> bool:
        return self.ensemble.scales[quantity].log

    def ensemble_inputs(self, settings: Floats) -> tuple[Floats, Floats]:
        columns, ones = self.space.columns(settings), np.ones(len(settings))
        return np.column_stack([columns[name] * ones for name in self.ensemble.inputs]), ones


class Models:
    """Makes a digest's model, and loads an ensemble only when the campaign has changed it."""

    def __init__(self) -> None:
        self._loaded: tuple[object, Optimiser] | None = None

    def of(self, digest: Digest) -> Model | None:
        """None while there is neither a prior nor anything learnt."""
        assert digest.start
        file = digest.file
        if file.learn:
            if not digest.lessons:
                return None
            return Learnt(digest, Ensemble.load(digest.folder / file.learn.model))
        recipe = Recipe.read(digest.recipe) if digest.recipe else None
        model_hash = recipe.model_hash if recipe else digest.start.body["model_hash"]
        key = (digest.start, model_hash)
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = key, Optimiser(with_model(file, digest.folder, model_hash), file.seed)
        model = Optimised(digest, self._loaded[1], recipe)
        return model if model.quantities else None


def _observations(digest: Digest) -> tuple[list[Observation], Floats]:
    """The digest's shots, and where each stands in the whole history, by which drift is timed."""
    assert digest.start
    seen, clock, now = [], [], -1
    with Record(digest.folder) as record:
        for results, earlier in ((digest.earlier, True), (digest.results, False)):
            previous = 0
            for shot_id, result in results.items():
                now, previous = now + shot_id - previous - 1, shot_id
                if shot := observation(result, digest.file):
                    if digest.start.body["spectra"]:
                        shot = with_spectrum(shot, result, record)
                    seen.append(dataclasses.replace(shot, earlier=True) if earlier else shot)
                    clock.append(now := now + 1)
    return seen, np.array(clock, float)
