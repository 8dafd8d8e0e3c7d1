"""Where fits start, and the first plan, which needs neither shots nor BoTorch."""

import numpy as np

from loopctl.optimiser.aim import Aim
from loopctl.optimiser.history import SUCCESS
from loopctl.optimiser.hyper import Hyper
from loopctl.optimiser.plan import Plan, PlanRequest, Recipe, learn
from loopctl.optimiser.pools import Pools
from loopctl.optimiser.prior import Alignment
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats

_SAMPLE = 96
_CRITICAL_DOUBT = 2.0


def sample_points(scene: Scene) -> Floats:
    """A few points across the space, the gate's own first."""
    survey = scene.survey
    order = np.argsort(~survey.admitted, kind="stable")[
        : max(min(survey.admitted.sum(), _SAMPLE), 8)
    ]
    return scene.space.to_points(survey.settings[order])


def choose_units(
    scene: Scene, name: str, pools: Pools, prior_rows: Floats | None, alignment: Alignment
) -> Hyper:
    """Units in which an outcome is of order one, whatever the user's are."""
    weight = np.sqrt(pools.count) / np.sqrt(pools.count).sum()
    centre = float(weight @ pools.value)
    if name == SUCCESS:
        return Hyper(centre=centre)
    response = scene.setup.responses[name]
    if not scene.structure(name).layout:
        deviation = float(np.sqrt(weight @ (pools.value - centre) ** 2))
        if deviation <= 1e-12 * abs(centre):
            deviation = 1.0 if response.log else abs(centre) or 1.0
        # A few safe shots do not show that the outcome varies too little to reach a limit.
        room = _CRITICAL_DOUBT * scene.setup.goals.critical_room(name, centre)
        return Hyper(
            centre=centre, scale=max(deviation, room / len(pools) ** 0.5 if len(pools) else 0)
        )
    if prior_rows is not None and response.log:
        return Hyper(centre=centre, prior_centre=float(weight @ prior_rows[:, 0]))
    across = scene.prior_rows(sample_points(scene), alignment)[name][:, 0]
    scale = 1.0 if response.log else 1.5 * float(across.std()) or float(np.abs(across).max()) or 1.0
    if prior_rows is None:
        return Hyper(centre=float(across.mean()), prior_centre=float(across.mean()), scale=scale)
    expected = float(weight @ prior_rows[:, 0])
    # An amount may be measured in any units, so the shots set the prior's amplitude.
    is_amount = across.min() >= 0 and response.outcome.spectrum != "mismatch"
    gain = centre / expected if is_amount and centre > 0 and expected > 0 else 1.0
    return Hyper(centre=centre, prior_centre=expected, prior_gain=gain, scale=scale * gain)


def blank_recipe(scene: Scene, request: PlanRequest) -> Recipe:
    """The recipe that a first fit starts from."""
    alignment = Alignment(shift=(0.0,) * (scene.space.size + 1))
    if scene.prior:
        alignment.count_floors = scene.prior.count_floors(sample_points(scene), alignment)
    hypers = {}
    for name in scene.setup.responses:
        hypers[name] = choose_units(scene, name, request.results.pools(name, 0, 0), None, alignment)
        hypers[name].values = scene.structure(name).expected_values()
    return Recipe(
        covered=request.covered,
        model_hash=scene.model_hash,
        context=tuple(request.context),
        alignment=alignment,
        hypers=hypers,
        peaks=(),
    )


def first_plan(scene: Scene, request: PlanRequest) -> Plan:
    """With a prior, clouds of candidates close in on its best setting."""
    recipe, pooled = blank_recipe(scene, request), request.pooled(scene)
    knowledge = learn(scene, recipe, pooled)
    searches = scene.prior and scene.setup.choices is None and "seeding" not in scene.setup.without
    for _ in range(2 if searches else 0):
        candidates = Plan(scene, recipe, pooled, knowledge, share=0.6).candidates
        if not candidates.verdicts.open.any():
            break
        leader = candidates.outlook.points[Aim(scene.setup.goals, candidates).leader]
        recipe = recipe.model_copy(update={"peaks": (tuple(leader.tolist()),)})
    return Plan(scene, recipe, pooled, knowledge)
