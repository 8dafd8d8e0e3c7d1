"""What a plan tells the user: the best setting, the Pareto front, and what it has learnt."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from loopctl.optimiser.aim import Aim, narrowed
from loopctl.optimiser.candidates import Admission, Outlook
from loopctl.optimiser.compiled import best_among
from loopctl.optimiser.goals import LIKELY, pareto_front
from loopctl.optimiser.history import History
from loopctl.optimiser.plan import Plan
from loopctl.optimiser.responses import Response
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats, Mask, squared_distances
from loopctl.problem import Z_95, Diagnostics, Estimate, Recommendation

_CAUTION = 0.3  # deviations by which an uncertain setting must lead, to be recommended
_CONVERGED = 0.03  # what might still be gained: relative, or as a share of the goal's range
# The posterior is too sure at the best setting: its hyperparameters are taken as known, its shape
# is never quite right, and that setting was picked for looking good. Set on nine noisy tasks.
_LEAST_WIDENING, _MOST_WIDENING = 1.3, 2.3
_WIDENING_SHOTS_PER_KNOB = 3
_SHOTS_TO_KNOW_NOISE = 20
_QUANTILE_SHOTS = 4  # times as many as a mean needs, since the scatter must be mapped too
_NOTABLE_DRIFT = 0.05
_APART = 0.1
_CLEAR_OF_FAILURES = 0.98  # of the best chance that a shot gives a result
_OVERDUE = 10  # results


class Forecast(NamedTuple):
    """One outcome at `n` settings. The arrays are on its scale: natural logs if `log`."""

    mean: Floats
    sd: Floats  # of the true value
    shot_sd: Floats  # of one shot
    log: bool


class Forecasts(NamedTuple):
    """The model's view of `n` settings, and the gate's. Without a prior the gate admits all."""

    outcomes: dict[str, Forecast]
    spread: Floats
    threshold: float | None
    admitted: Mask
    supported: Mask


def forecast(scene: Scene, plan: Plan, settings: Floats) -> Forecasts:
    outlook = Outlook(scene, plan.knowledge, settings)
    outcomes = {}
    for name in plan.informed:
        tracker = outlook.trackers[name]
        hyper = tracker.model.hyper
        outcomes[name] = Forecast(
            hyper.centre + hyper.scale * tracker.mean,
            hyper.scale * np.sqrt(tracker.variance),
            hyper.scale * tracker.model.widening * np.sqrt(tracker.variance + tracker.noise),
            scene.setup.responses[name].log,
        )
    verdicts = Admission(scene, plan.knowledge.measured, settings)
    threshold = scene.prior.threshold if scene.prior else None
    return Forecasts(outcomes, verdicts.spread, threshold, verdicts.admitted, verdicts.supported)


def estimate(response: Response | None, mean: float, sd: float) -> Estimate:
    ends = (mean, mean - Z_95 * sd, mean + Z_95 * sd)
    return (
        Estimate(*(math.exp(min(end, 700)) for end in ends))
        if response and response.log
        else Estimate(*ends)
    )


class Adviser:
    """Reads a plan without changing it."""

    def __init__(self, scene: Scene, plan: Plan) -> None:
        self._scene, self._plan, self._goals = scene, plan, scene.setup.goals
        self._candidates = plan.candidates
        self._aim = aim = Aim(self._goals, plan.candidates)
        self._deviations = plan.candidates.outlook.deviations(with_pending=False)
        doubt = self._goals.uncertainty(
            plan.candidates.outlook, aim.standing, self._deviations, aim.tradeoff
        )
        self._eligible = narrowed(aim.feasible, self._known_to_work())
        self._best = best_among(aim.utility - _CAUTION * doubt, self._eligible)
        early = _WIDENING_SHOTS_PER_KNOB * scene.space.knob_count / max(plan.fitted_shots, 1)
        self._widening = min(_LEAST_WIDENING + early, _MOST_WIDENING)

    @classmethod
    def of(cls, scene: Scene, plan: Plan) -> "Adviser | None":
        """None while there is nothing to recommend."""
        needed = {name for q in scene.setup.goals.quantities for name in q.responses}
        knows_goals = needed <= {*plan.informed}
        return cls(scene, plan) if knows_goals and plan.candidates.verdicts.open.any() else None

    def _known_to_work(self) -> Mask | None:
        """Near failures, only a shot can tell: an edge is sharper than the model of success."""
        if (success := self._candidates.outlook.success()) is None:
            return None
        works: Mask = success >= _CLEAR_OF_FAILURES * success.max()
        works[self._plan.proven] = True
        return works

    def best(self) -> Recommendation:
        return self._recommend(self._best)

    def pareto(self) -> list[Recommendation]:
        feasible = np.flatnonzero(self._eligible)
        front = pareto_front(self._aim.standing.goals[:, feasible])
        return [self._recommend(int(feasible[index])) for index in front]

    def _recommend(self, index: int) -> Recommendation:
        standing, one = self._aim.standing, slice(index, index + 1)
        setting = self._candidates.settings[one]
        means = {name: values[one] for name, values in standing.means.items()}
        deviations = {
            name: np.hypot(self._widening * sd[one], self._early_doubt(name))
            for name, sd in self._deviations.items()
        }
        goals = {}
        for goal, quantity, values in zip(
            self._goals.specs, self._goals.quantities, standing.goals, strict=True
        ):
            value = goal.sign * float(values[index])
            own = self._for_quantile(goal.quantile, deviations, one)
            if bare := quantity.bare:
                goals[goal.text] = estimate(bare, value, float(own[bare.name][0]))
            else:
                down, up = quantity.margins(setting, means, own)
                goals[goal.text] = Estimate(value, value + down, value + up)
        responses = self._scene.setup.responses
        outcomes = {
            name: estimate(responses[name], float(means[name][0]), float(deviations[name][0]))
            for name in self._plan.informed
        }
        setpoint = self._scene.space.setpoint(setting[0])
        return Recommendation(setpoint, goals, outcomes, self._is_feasible(index))

    def _early_doubt(self, name: str) -> float:
        """With no prior, a few shots cannot tell scatter from shape. All may be scatter."""
        model, shots = self._plan.knowledge.models[name], self._plan.fitted_shots
        if model.structure.layout or shots >= _SHOTS_TO_KNOW_NOISE:
            return 0.0
        student = float(stdtrit(max(shots - 1, 1), 0.975)) / Z_95
        return model.hyper.scale * student * (1 - shots / _SHOTS_TO_KNOW_NOISE)

    def _for_quantile(
        self, quantile: float | None, deviations: dict[str, Floats], one: slice
    ) -> dict[str, Floats]:
        """A quantile rests on the scatter, which is itself only estimated."""
        if not quantile:
            return deviations
        sigmas, scatters = abs(ndtri(quantile)), self._candidates.outlook.scatters()
        share = math.sqrt(self._scene.space.knob_count / max(self._plan.fitted_shots, 1))
        return {
            name: np.hypot(sd, sigmas * (share * scatters[name][one] + self._early_doubt(name)))
            for name, sd in deviations.items()
        }

    def _is_feasible(self, index: int) -> bool:
        """A limit on an outcome that has never been measured does not count as kept."""
        chance = self._aim.standing.feasibility
        is_known = len(self._plan.informed) == len(self._scene.setup.responses)
        return is_known and (chance is None or bool(chance[index] >= 0.98 * LIKELY))

    def promising_rejects(self, count: int) -> list[dict[str, float]]:
        """Settings beyond the gate that promise more than any inside it, well apart."""
        verdicts, points = self._candidates.verdicts, self._candidates.outlook.points
        gain = self._aim.gain()
        inside = self._aim.viable & verdicts.admitted
        left = verdicts.allowed & ~verdicts.admitted & (gain > gain[inside].max(initial=0))
        chosen: list[dict[str, float]] = []
        while left.any() and len(chosen) < count:
            index = best_among(gain, left)
            chosen.append(self._scene.space.setpoint(self._candidates.settings[index]))
            left &= squared_distances(points, points[index, None])[:, 0] > _APART**2
        return chosen

    def _tolerance(self) -> float:
        """A change in the utility that is too small to matter."""
        bare = self._goals.quantities[0].bare
        if self._aim.tradeoff is None and bare and bare.log:
            return _CONVERGED
        return _CONVERGED * float(np.ptp(self._aim.utility[self._aim.viable]))

    def converged(self) -> bool:
        """Whether no setting is likely to beat the best by more than the tolerance."""
        # A warm start's shots do not show that the optimum is still where it was.
        settings = self._plan.fitted_own_shots / self._scene.setup.problem.machine.burst
        if any(goal.quantile for goal in self._goals.specs):
            settings /= _QUANTILE_SHOTS
        if self._goals.explores or settings < 10 + 4 * self._scene.space.knob_count:
            return False
        # Bounds alone rank no settings.
        if not self._is_feasible(self._best) or self._plan.knowledge.measured.side.all():
            return False
        aims = [self._aim]
        if self._aim.tradeoff:
            aims += [
                Aim(self._goals, self._candidates, row)
                for row in np.eye(len(self._goals.specs)) * 0.8 + 0.6
            ]
        for aim in aims:
            leader, hopeful = aim.leader, aim.viable
            if aim.standing.feasibility is not None:
                hopeful = hopeful & (aim.standing.feasibility > 0.2) | aim.feasible
            margin = Z_95 * self._widening * aim.uncertainty(leader)
            hope = aim.utility - aim.utility[leader] + margin
            if hope[hopeful].max() > self._tolerance():
                return False
        return True

    def pressing_input(self) -> str | None:
        """The input for which the gate rejects a setting that looks better than the best."""
        verdicts, prior, aim = self._candidates.verdicts, self._scene.prior, self._aim
        better = aim.utility > aim.utility[aim.leader] + self._tolerance() / 3
        shut = verdicts.allowed & ~verdicts.open & better
        if not prior or not shut.any():
            return None
        points = self._candidates.outlook.points
        nearest = best_among(-squared_distances(points, points[self._best, None])[:, 0], shut)
        return prior.blame(self._candidates.settings[nearest, None])[0]

    def saturated(self) -> list[str]:
        """The outcomes that lie at their ceiling at the best setting."""
        means, responses = self._aim.standing.means, self._scene.setup.responses
        return [
            name
            for name in self._plan.informed
            if self._plan.fitted_shots
            and responses[name].inverse(means[name][self._best]) >= responses[name].limits[1]
        ]

    def learnt(self) -> tuple[dict[str, float], dict[str, float], dict[str, float]]:
        """Trust, noise and drift, by outcome."""
        trust, noise, drift = {}, {}, {}
        for name in self._plan.informed:
            tracker = self._candidates.outlook.trackers[name]
            model = tracker.model
            if model.structure.layout:
                trust[name] = float(model.mean[model.structure.trust])
            noise[name] = self._candidates.outlook.at(name, self._best)[2]
            drift[name] = model.hyper.scale * math.sqrt(1000 * tracker.drift[self._best])
        return trust, noise, drift

    def knob_offsets(self) -> dict[str, float]:
        prior, space = self._scene.prior, self._scene.space
        point = self._candidates.outlook.points[self._best]
        here, there = space.to_settings(
            np.array([point, point + self._plan.knowledge.alignment.shift[:-1]])
        )
        known = [i for i in (prior.known if prior else ()) if i < space.knob_count]
        return {space.names[i]: float(there[i] - here[i]) for i in known}


def diagnose(scene: Scene, plan: Plan, history: History) -> Diagnostics:
    adviser, alignment = Adviser.of(scene, plan), plan.knowledge.alignment
    trust, noise, drift = adviser.learnt() if adviser else ({}, {}, {})
    pressing = adviser.pressing_input() if adviser else None
    energy_scale = None
    if scene.setup.cutoff and plan.fitted_shots:
        energy_scale = math.exp(alignment.log_energy_scale + alignment.shift[-1])
    notices = [
        f"The prior's trends in {name} are trusted at {max(share, 0):.0%}"
        + (": the shots contradict it, and guide the search alone." if share < 0.3 else ".")
        for name, share in trust.items()
        if plan.fitted_shots
    ]
    notices += [
        f"No shot has measured {name} yet, so the goals and constraints on it cannot be judged. "
        "Check its diagnostic."
        for name in scene.setup.responses
        if name not in plan.informed and plan.informed and plan.contents.covered >= _OVERDUE
    ]
    notices += [
        f"{name} is above its ceiling at the best setting, so the shots cannot rank the settings "
        "there. Attenuate the diagnostic."
        for name in (adviser.saturated() if adviser else ())
    ]
    if pressing:
        notices.append(
            f"The best setting presses against the gate, in {pressing}. Better ones may lie "
            'beyond: extend the model there, or set gate.mode = "advise".'
        )
    notices += [
        f"Shots {first} to {last} gave almost nothing at settings that otherwise work. They are "
        "not held against those settings. Check the laser, the target and the diagnostic."
        for first, last in list(history.dead_runs)[-3:]
    ]
    notices += [
        f"{name} drifts, and the search follows it."
        for name, wander in drift.items()
        if wander > _NOTABLE_DRIFT * plan.knowledge.models[name].hyper.scale
        and plan.fitted_shots > 300
    ]
    return Diagnostics(
        results=history.shots,
        trust=trust,
        noise=noise,
        drift=drift,
        knob_offsets=adviser.knob_offsets() if adviser else {},
        energy_scale=energy_scale,
        presses_against_gate=pressing,
        dead_runs=tuple(history.dead_runs),
        dead_shots=history.dead_shots,
        converged=bool(adviser and adviser.converged()),
        notices=tuple(notices),
    )
