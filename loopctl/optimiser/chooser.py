"""The fast half of the loop: picks each shot from a plan's candidates."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopctl.optimiser.aim import Aim, draw_shares
from loopctl.optimiser.candidates import Admission
from loopctl.optimiser.compiled import best_among
from loopctl.optimiser.history import SUCCESS
from loopctl.optimiser.plan import Plan
from loopctl.optimiser.preflight import gate_notice
from loopctl.optimiser.rivals import Rivals, best_in_the_long_run
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats, Mask, squared_distances
from loopctl.optimiser.travel import Travel, moves
from loopctl.problem import ClosedNow, Rejection
from surrogate.errors import InputError

_REJECTION_RADIUS = 0.3  # the gate is not asked again this near to a rejection
_REFUSAL_RADIUS = 0.05
_CONTEXT_TOLERANCE = 0.01  # of its range
_DITHER = 0.15  # of the scatter
_LUCK = 2.0  # so that the dither goes all ways
_PLENTY = 100  # options. With more, no setting is in flight twice


@dataclass
class Pending:
    """A shot that was proposed and has no result yet."""

    setting: Floats
    index: int  # among the candidates
    number: int  # in the order of choosing
    expected: bool = False  # whether the trackers have counted it


@dataclass
class Choice:
    index: int
    reason: str
    rejections: list[Rejection]
    verdicts: Admission
    verdict_index: int


class Chooser:
    """Holds what outlasts a plan: pending shots, the machine's position, and past rejections."""

    def __init__(self, scene: Scene, plan: Plan) -> None:
        setup = scene.setup
        knobs = setup.space.knobs
        self.pending: dict[int, Pending] = {}
        self._start = np.array([math.nan if knob.start is None else knob.start for knob in knobs])
        self.resting = self._start.copy()  # where the machine is when nothing is pending
        self.has_fired = False
        self._limits_moves = any(knob.max_move for knob in knobs)
        shot_time_s = setup.problem.machine.shot_time_s
        self._shots_per_unit = np.array(
            [1 / (k.speed_per_s or math.inf) / shot_time_s for k in knobs]
        )
        self._pays_for_travel = bool(self._shots_per_unit.any())
        self._random = setup.random(3)
        self._first_draw = self._random.bit_generator.state
        self._choices = self._answered = 0
        self._rejected: deque[Floats] = deque(maxlen=256)
        self._refused: deque[Floats] = deque(maxlen=64)
        self._cover_draws = 0
        self._burst: list[Floats] = []
        self.scene, self.plan = scene, plan
        self._reindex()

    def adopt(self, scene: Scene, plan: Plan) -> None:
        if scene.model_hash != self.scene.model_hash:
            self._rejected.clear()
        for name in self.plan.informed:
            old, new = self.plan.knowledge.models[name], plan.knowledge.models[name]
            new.recent_surprise = old.recent_surprise
        self.scene, self.plan = scene, plan
        self._reindex()

    @property
    def position(self) -> Floats:
        """The knobs after the last shot sent. NaN where they are unknown."""
        last = next(reversed(self.pending.values()), None)
        if last is None or last.number < self._answered:
            return self.resting
        return last.setting[: len(self.resting)]

    def answer(self, shot_id: int) -> bool:
        """Note that a shot has a result. False if a later one had its result first."""
        self.has_fired = True
        if shot := self.pending.get(shot_id):
            self._answered = max(self._answered, shot.number)
        return shot is None or shot.number == self._answered

    def _reindex(self) -> None:
        """After the candidates have been replaced."""
        self._travel = Travel(self.scene, self.plan)
        shots = list(self.pending.values())
        if shots:
            indices = self.plan.locate(self.scene, np.array([shot.setting for shot in shots]))
            for shot, index in zip(shots, indices, strict=True):
                shot.index = index
            self.plan.candidates.tried[indices] = True
        self._refresh_masks()

    def _refresh_masks(self) -> None:
        self.forget_pending()
        self._rivals: Rivals | None = None
        verdicts = self.plan.candidates.verdicts
        self._unasked = verdicts.allowed & ~verdicts.open
        self._unasked &= ~self._near(self._rejected, _REJECTION_RADIUS)
        self._welcome = ~self._near(self._refused, _REFUSAL_RADIUS)

    def _near(self, points: deque[Floats] | list[Floats], radius: float) -> Mask:
        own = self.plan.candidates.outlook.points
        others = np.reshape(points, (-1, own.shape[1]))
        near: Mask = np.any(squared_distances(own, others) < radius**2, axis=1)
        return near

    def _locate(self, setting: Floats) -> int:
        size = len(self.plan.candidates)
        (index,) = self.plan.locate(self.scene, setting[None])
        if index >= size:
            self._refresh_masks()
        return index

    def forget_pending(self) -> None:
        """The trackers will count the pending shots afresh at the next choice."""
        for tracker in self.plan.candidates.outlook.trackers.values():
            tracker.forget_pending()
        for shot in self.pending.values():
            shot.expected = False

    def withdraw(self, shot_id: int, refused: bool) -> None:
        if shot := self.pending.pop(shot_id, None):
            self._burst.clear()
            if refused:
                self._refused.append(self.plan.candidates.outlook.points[shot.index])
                self._welcome &= ~self._near([self._refused[-1]], _REFUSAL_RADIUS)
            if shot.expected:
                self.forget_pending()

    def choose(
        self, shot_id: int, context: Floats, in_doubt: bool, sent: Floats | None = None
    ) -> Choice:
        """Pick a shot, and hold it as pending. `in_doubt` says that the machine may be down."""
        space, plan = self.scene.space, self.plan
        rejections: list[Rejection] = []
        widths = (space.high - space.low)[space.knob_count :]
        tolerance = _CONTEXT_TOLERANCE
        while True:
            if len(context) and (np.abs(context - plan.context) > tolerance * widths).any():
                plan.move_to_context(self.scene, context)
                self._reindex()
            index, reason = self._pick(rejections, in_doubt)
            setting, verdicts, at = plan.candidates.settings[index], plan.candidates.verdicts, index
            if not len(context) or (context == plan.context).all():
                break
            # The gate judges the very setting that is sent, at the very context.
            setting = space.with_context(setting[None], context)[0]
            verdicts, at = Admission(self.scene, plan.knowledge.measured, setting[None]), 0
            if verdicts.open[0]:
                break
            tolerance = 0
        choice = Choice(index, reason, rejections, verdicts, at)
        if sent is not None and (sent != setting).any():
            offsets = plan.candidates.outlook.points - space.to_points(sent[None])
            setting, index = sent, int(np.square(offsets).sum(1).argmin())
        if reason not in ("burst", "travel"):
            self._burst = [setting] * (self.scene.setup.problem.machine.burst - 1)
        self._choices += 1
        self.pending[shot_id] = Pending(setting, index, self._choices)
        plan.candidates.tried[index] = self.has_fired = True
        return choice

    def _own_draws(self) -> np.random.Generator:
        """This choice's own, so that one that goes otherwise in a replay shifts no later draws."""
        bits: Any = self._random.bit_generator
        bits.state = self._first_draw
        bits.advance((self._choices + 1) << 32)
        return self._random

    def _pick(self, rejections: list[Rejection], in_doubt: bool) -> tuple[int, str]:
        scene, candidates = self.scene, self.plan.candidates
        if self._burst:
            again = scene.space.with_context(self._burst.pop()[None], self.plan.context)[0]
            index = self._locate(again)
            if candidates.verdicts.open[index] and self._reachable(again):
                return index, "burst"
        if not np.count_nonzero(candidates.verdicts.open):
            raise self._closed()
        self._count_pending()
        goals = scene.setup.goals
        shares = draw_shares(goals, self._own_draws()) if len(goals.specs) > 1 else None
        aim = Aim(goals, candidates, shares)
        options = aim.viable
        if self._refused:
            options = self._without_refused(options)
        if self.pending and np.count_nonzero(options) > _PLENTY + len(self.pending):
            options = options.copy()
            options[[shot.index for shot in self.pending.values()]] = False
        if self._rivals and not self._rivals.stale:
            index = self._rivals.most_telling(aim, options, candidates.tried, self.plan.absorbed)
            reason = "probe"
        else:
            self._rivals, scores = None, self._scores(aim)
            index, reason = self._favourite(aim, scores, options)
            if reason != "cover" and self._unasked.any():
                wanted = best_among(scores, self._unasked)
                if scores[wanted] > scores[best_among(scores, options)]:
                    rejections.append(self._reject(wanted))
        for suspect in self.plan.suspects:
            if options[suspect] and not candidates.tried[suspect] and not self._pays_for_travel:
                index, reason = suspect, "repeat"
        if in_doubt and not self.pending and options[aim.reference]:
            index, reason = aim.reference, "check"
        if not self.has_fired and not np.isnan(self._start).all():
            setting = candidates.settings[index].copy()
            np.copyto(setting[: len(self._start)], self._start, where=~np.isnan(self._start))
            start = self._locate(scene.space.rounded(setting[None])[0])
            if candidates.verdicts.open[start] and self._reachable(setting):
                return start, "start"
            if candidates.verdicts.allowed[start] and not candidates.verdicts.open[start]:
                rejections.append(self._reject(start))
        if self._limits_moves and not self._reachable(candidates.settings[index]):
            step = self._travel.step(self.position, index, self._scores(aim), options)
            return self._locate(step), "travel"
        return index, reason

    def _closed(self) -> InputError:
        """Why no setting can be fired."""
        names = self.scene.setup.problem.context
        if not names:
            return InputError(gate_notice(self.scene, closed=True))
        now = ", ".join(f"{n} = {v:g}" for n, v in zip(names, self.plan.context, strict=True))
        if self.plan.candidates.verdicts.allowed.any():
            return ClosedNow(f"At {now}: {gate_notice(self.scene, closed=True)}")
        problem = self.scene.setup.problem
        rules = [str(rule) for rule in problem.constraints if not problem.outcomes_in(rule.keep)]
        return ClosedNow(f"At {now}, no setting keeps {' and '.join(rules)}.")

    def _reachable(self, setting: Floats) -> bool:
        return bool(self._travel.reachable(self.position, setting[None])[0])

    def _without_refused(self, options: Mask) -> Mask:
        """If every option is near a refused setting, then the farthest ones from the latest."""
        welcome = options & self._welcome
        if welcome.any():
            return welcome
        points = self.plan.candidates.outlook.points
        refused = np.array(self._refused)[-max(int(options.sum()) - 1, 1) :]
        distances = squared_distances(points, refused).min(1)
        farthest: Mask = options & (distances >= distances[options].max() / 4)
        return farthest

    def _scores(self, aim: Aim) -> Floats:
        """Each candidate's expected improvement, for the time that a shot there takes."""
        if not self._pays_for_travel:
            return aim.gain()
        travel = moves(self.position, self.plan.candidates.settings) * self._shots_per_unit
        shots_lost = np.fmax.reduce(travel, 1, initial=0)
        scores: Floats = aim.gain() / (1 + shots_lost / self.scene.setup.problem.machine.burst)
        return scores

    def _count_pending(self) -> None:
        trackers = self.plan.candidates.outlook.trackers
        for shot in self.pending.values():
            if not shot.expected:
                shot.expected = True
                for name, tracker in trackers.items():
                    if name != SUCCESS:
                        tracker.expect(shot.index)

    def _favourite(self, aim: Aim, scores: Floats, options: Mask) -> tuple[int, str]:
        setup, plan = self.scene.setup, self.plan
        lead = plan.knowledge.models[next(iter(setup.responses))]
        guided = lead.structure.layout and not setup.without & {"mean", "seeding"}
        burst = setup.problem.machine.burst
        if not guided and plan.fitted_shots < setup.cover_shots * burst:
            order = np.flatnonzero(options)
            draw = max(self._cover_draws, (plan.absorbed + len(self.pending)) // burst)
            self._cover_draws = draw + 1
            return int(order[draw % len(order)]), "cover"
        challenger, reference = best_among(scores, options), aim.reference
        if setup.goals.explores or not options[reference]:
            return challenger, "explore"
        if not plan.candidates.tried[reference]:
            return reference, "exploit"
        if setup.goals.is_plain and not self._pays_for_travel:
            tracker = plan.candidates.outlook.trackers[next(iter(setup.responses))]
            if np.count_nonzero(aim.viable) <= _PLENTY:
                index = best_in_the_long_run(
                    aim, options, plan.candidates.tried, tracker, plan.absorbed
                )
                # Without scatter, a repeat would tell nothing at all.
                if plan.candidates.tried[index] and aim.scatter() < 0.1 * aim.doubt[challenger]:
                    return challenger, "explore"
                return index, "exploit" if index == aim.leader else "probe"
            if not self._limits_moves:
                self._rivals = Rivals(aim, scores, options, tracker, self._own_draws().random())
                tried = plan.candidates.tried
                return self._rivals.most_telling(aim, options, tried, plan.absorbed), "probe"
        if setup.problem.machine.drift and not self._pays_for_travel:
            # Shots that all land on the top cannot show which way it moves. So pay a small share
            # of the scatter to fire where the comparison with it is least certain.
            dither = _DITHER * plan.knowledge.boldness**2
            affordable = aim.feasible & options & (aim.lead >= -dither * aim.scatter())
            if affordable[challenger]:
                luck = 1 + _LUCK * self._own_draws().random(len(scores))
                challenger = best_among(aim.doubt * luck, affordable)
        # Of the two rivals, the less certain one has more to tell about which is better.
        if not self._pays_for_travel:
            uncertainty = aim.uncertainty()
            if uncertainty[reference] > uncertainty[challenger]:
                return reference, "exploit"
        return challenger, "explore"

    def _reject(self, index: int) -> Rejection:
        candidates, prior = self.plan.candidates, self.scene.prior
        assert prior
        self._rejected.append(candidates.outlook.points[index])
        self._unasked &= ~self._near([self._rejected[-1]], _REJECTION_RADIUS)
        setting = candidates.settings[index]
        return Rejection(
            self.scene.space.setpoint(setting),
            float(candidates.verdicts.spread[index]),
            prior.threshold,
            prior.blame(setting[None])[0],
        )
