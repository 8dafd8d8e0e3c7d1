"""Which cases to simulate, so that the gate opens at the promising settings and around them."""

from collections.abc import Mapping, Sequence

import numpy as np

from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats

CLOUD_SIZE = 48
CLOUD_WIDTH = 0.12  # as a share of each knob's range


def rejected_cases(
    scene: Scene, rejects: Sequence[Mapping[str, float]], rng: np.random.Generator
) -> Floats:
    """`[n, d]` inputs of the ensemble, the most wanted first. The gate rejects them all.

    A lone run opens the gate only at its own place, and the search knows the optimum's only
    roughly. So the leading reject comes with a cloud of settings that the laser could fire.
    """
    space, prior = scene.space, scene.prior
    assert prior
    settings = np.array([space.row(each, scene.setup.usual_context) for each in rejects])
    points = np.tile(space.to_points(settings[:1]), (CLOUD_SIZE, 1))
    points[:, : space.knob_count] += rng.normal(0, CLOUD_WIDTH, (CLOUD_SIZE, space.knob_count))
    cloud = space.nearest_settings(points)
    settings = np.vstack([settings, cloud[space.allowed(cloud)]])
    cases = prior.mapping.physics_inputs(settings[prior.spread(settings) > prior.threshold])
    return cases[np.isfinite(cases).all(1)]
