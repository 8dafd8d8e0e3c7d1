"""Which settings a plan offers: a global cover, the settings tried, and clouds around peaks."""

import numpy as np

from loopctl.optimiser.scene import Scene, first_occurrences
from loopctl.optimiser.space import Floats, Mask, Space, squared_distances

_FIRST_SHOTS = 48  # these stay in every plan, in the same order
_COVER = 144
_BEYOND_GATE = 56
_BEST_CLOUD = 176
_OTHER_CLOUDS = 144
_SMALLEST_MOVE, _LARGEST_MOVE = 0.015, 0.25
_JUMP_CHANCE = 0.06
SAME_SETTING = 0.03  # distance between points


def lay_out(
    scene: Scene, context: Floats, peaks: Floats, measured: Floats, key: int, share: float = 1.0
) -> tuple[Floats, Mask]:
    """Settings, and which of them have been measured.

    `peaks` and `measured` are points, the best peak first. `share` thins the clouds and the cover.
    """
    space, survey = scene.space, scene.survey
    knobs = slice(space.knob_count)
    if scene.setup.choices is not None:
        settings = space.with_context(survey.settings, context)
        distances = squared_distances(space.to_points(settings)[:, knobs], measured[:, knobs])
        return settings, np.any(distances < SAME_SETTING**2, axis=1)
    random = scene.setup.random(1, key)
    # New context means new rows for all candidates, and a row from spectra costs ten times more.
    share *= 0.7 if len(context) or scene.setup.cutoff else 1.0
    inside, beyond = survey.settings[survey.admitted], survey.settings[~survey.admitted]
    nearest = space.nearest_settings(measured)
    was_fired = (
        np.abs(space.to_points(nearest) - measured)[:, knobs].max(1, initial=0) < SAME_SETTING
    )
    parts = [
        inside[:_FIRST_SHOTS],
        nearest,
        random.permutation(inside[_FIRST_SHOTS:])[: int(_COVER * share)],
        random.permutation(beyond)[: int(_BEYOND_GATE * share)],
        space.nearest_settings(peaks),
        _cloud(space, peaks[:1], int(_BEST_CLOUD * share), random),
        _cloud(space, peaks[1:], int(_OTHER_CLOUDS * share), random),
    ]
    settings = space.with_context(np.concatenate(parts), context)
    kept = first_occurrences(settings)
    settings = settings[kept[space.allowed(settings[kept])]] if not len(context) else settings[kept]
    fired = space.to_points(nearest[was_fired])[:, knobs]
    distances = squared_distances(space.to_points(settings)[:, knobs], fired)
    return settings, np.any(distances < 1e-9, axis=1)


def spare_settings(scene: Scene, settings: Floats, context: Floats) -> Floats:
    """More to choose from, if constraints rule out most of the settings in this context."""
    space = scene.space
    if not space.context_constrains or space.allowed(settings).sum() >= _FIRST_SHOTS:
        return settings[:0]
    spare = space.with_context(scene.survey.settings, context)
    both = np.vstack([settings, spare[space.allowed(spare)][:_COVER]])
    new = first_occurrences(both)
    return np.asarray(both[new[new >= len(settings)]])


def _cloud(space: Space, centres: Floats, size: int, random: np.random.Generator) -> Floats:
    """Moves of many sizes along a few knobs or many, and now and then a jump in one."""
    if not len(centres):
        return centres
    points = centres[np.arange(size) % len(centres)]
    radius = _SMALLEST_MOVE * (_LARGEST_MOVE / _SMALLEST_MOVE) ** random.random((size, 1))
    order = random.random(points.shape)
    moves = order <= np.maximum(random.random((size, 1)), order.min(1, keepdims=True))
    settings = space.nearest_settings(points + radius * moves * random.normal(size=points.shape))
    anywhere = space.spread_out(
        random.random((size, space.knob_count)), settings[0, space.knob_count :]
    )
    jumps = random.random(points.shape) < min(_JUMP_CHANCE, 0.3 / space.knob_count)
    return np.where(jumps, anywhere, settings)
