import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopctl.expressions import Expression
from surrogate import optics
from surrogate.errors import InputError


def test_optics_evaluate_over_arrays():
    expression = Expression(
        "a0(energy_j, 30, spot_um(4, z - 5), wavelength_um=1)", ["energy_j", "z"]
    )
    z = np.array([0.0, 5.0, 50.0])
    expected = optics.a0(2.0, 30, optics.spot_um(4, z - 5), 1)
    assert expression.names == {"energy_j", "z"}
    assert expression.evaluate({"energy_j": 2, "z": z}) == pytest.approx(expected)


def test_a_knob_may_share_its_name_with_a_function_or_hold_spaces():
    assert Expression("spot_um(spot_um, 0)", ["spot_um"]).evaluate({"spot_um": 3}) == 3
    assert Expression("E max (MeV)", ["E max (MeV)"]).evaluate({"E max (MeV)": 7}) == 7


def test_a_material_is_the_only_text():
    assert Expression("density_nc('water')", []).evaluate({}) == optics.density_nc("water")


@pytest.mark.parametrize("text", ["9**9**9**9", "1" + "0" * 350, "1 / 0"])
def test_huge_numbers_overflow_instead_of_growing(text):
    assert Expression(text, []).evaluate({}) == np.inf


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("enrgy * 2", "Did you mean 'energy'"),
        ("sqr(energy)", "Did you mean 'sqrt'"),
        ("energy ^ 2", r"power as \*\*"),
        ("(energy", "brackets"),
        ("energy.real", "only numbers"),
        ("[0] * 10**10", "only numbers"),
        ("'a' * 10**10", "where a number belongs"),
        ("a0(energy)", "missing 2 required"),
        ("sqrt(energy, energy)", "cannot be evaluated"),
        ("1+" * 300 + "1", "longer than 400"),
    ],
)
def test_a_mistake_names_its_cure(text, cure):
    with pytest.raises(InputError, match=cure):
        Expression(text, ["energy"])


@given(st.lists(st.sampled_from([*"x12()+-*/,.' ", "**", "min", "density_nc"]), max_size=12))
def test_any_text_is_a_number_or_an_input_error(pieces):
    with contextlib.suppress(InputError):
        assert np.ndim(Expression("".join(pieces), ["x"]).evaluate({"x": 2.0}) + 0.0) == 0
