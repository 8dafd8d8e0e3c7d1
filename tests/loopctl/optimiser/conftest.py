import numpy as np
import pandas as pd
import pytest

from surrogate.training import train
from tests.loopctl.optimiser.helpers import uniform
from tests.surrogate import toy


def train_on_hill(folder, reach):
    """y = 10 exp(-((a - 0.6)^2 + (b - 0.4)^2) / 0.15), simulated for a up to `reach`."""
    a, b = (uniform(250) * [reach, 1]).T
    y = 10 * np.exp(-((a - 0.6) ** 2 + (b - 0.4) ** 2) / 0.15)
    y *= np.random.default_rng(1).lognormal(0, 0.03, len(y))
    table = pd.DataFrame({"a": a, "b": b, "fixed": 2.0, "y": y})
    train(table, ["a", "b", "fixed"], ["y"], effort="low").save(folder)
    return str(folder)


@pytest.fixture(scope="session")
def hill_model(tmp_path_factory):
    return train_on_hill(tmp_path_factory.mktemp("models") / "hill", 1.0)


@pytest.fixture(scope="session")
def foothill_model(tmp_path_factory):
    """Knows the hill only for a < 0.4, short of its top."""
    return train_on_hill(tmp_path_factory.mktemp("models") / "foothill", 0.4)


@pytest.fixture(scope="session")
def spectral_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "spectral"
    train(toy.runs(150, spectra=True), effort="low").save(folder)
    return str(folder)
