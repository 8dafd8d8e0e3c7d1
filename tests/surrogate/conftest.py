import pytest

from surrogate.training import train
from tests.surrogate import toy


@pytest.fixture(scope="session")
def toy_table():
    split = ["train"] * 500 + ["calibration"] * 200 + ["test"] * 200
    return toy.runs(len(split), spectra=True).assign(split=split)


@pytest.fixture(scope="session")
def toy_model(toy_table):
    return train(toy_table, effort=0.7)
