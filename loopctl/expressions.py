"""Arithmetic from a campaign file, evaluated without `eval` and in bounded time and memory."""

import ast
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import simpleeval

from surrogate import optics
from surrogate.errors import InputError, did_you_mean

MAX_CHARACTERS = 400


def _of_one(ufunc: np.ufunc) -> Callable[[Any], Any]:
    """A bare ufunc would take a spare argument as the array to overwrite."""
    return lambda value: ufunc(value)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _of_one(getattr(np, name))
        for name in ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan", "radians")
    },
    "min": lambda *values: functools.reduce(np.minimum, values),
    "max": lambda *values: functools.reduce(np.maximum, values),
    "a0": optics.a0,
    "density_nc": optics.density_nc,
    "duration_fs": optics.duration_fs,
    "intensity_w_cm2": optics.intensity_w_cm2,
    "rayleigh_um": optics.rayleigh_um,
    "spot_area_m2": optics.spot_area_m2,
    "spot_um": optics.spot_um,
}
_CONSTANTS = {"pi": math.pi}
_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Call, ast.keyword, ast.Name, ast.Load, ast.Constant)


def _factors(node: ast.expr) -> set[str]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _factors(node.left) | _factors(node.right)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        return _factors(node.left)
    return {node.id} if isinstance(node, ast.Name) else set()


class Expression:
    """A formula over named values, such as `a0(energy_j, 30, spot_um(4, focus_um))`.

    A known name by itself is an expression too, even if it holds spaces or signs.
    """

    def __init__(self, text: str, known_names: Iterable[str]) -> None:
        self.text = text
        known = set(known_names)
        self._tree = ast.Name(text) if text in known else self._parse()
        self.names = frozenset(self._check(known))
        try:
            self.evaluate(dict.fromkeys(self.names, np.float64(1)))
        except (TypeError, AttributeError, RecursionError, simpleeval.InvalidExpression) as error:
            raise self._error(f"cannot be evaluated: {error}") from error

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The value, for numbers or numpy arrays. Where it is undefined it is NaN or infinite."""
        if isinstance(self._tree, ast.Name) and self._tree.id in self.names:
            return values[self._tree.id]
        names = _CONSTANTS | {name: np.asarray(values[name], float)[()] for name in self.names}
        evaluator = simpleeval.SimpleEval(_OPERATORS, FUNCTIONS, names)
        with np.errstate(all="ignore"):
            return evaluator.eval(self.text, previously_parsed=self._tree)

    @property
    def divisors(self) -> set[str]:
        """The names at whose zero the formula has a pole."""
        return {
            name
            for node in ast.walk(self._tree)
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
            for name in _factors(node.right)
        }

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def _parse(self) -> ast.expr:
        if len(self.text) > MAX_CHARACTERS:
            raise self._error(f"is longer than {MAX_CHARACTERS} characters. Shorten it.")
        try:
            return ast.parse(" ".join(self.text.split()), mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise self._error("is not a formula. Check its brackets and operators.") from error

    def _check(self, known: set[str]) -> set[str]:
        """Refuse all but arithmetic, and return the names used."""
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        materials = [c.args[0] for c in calls if c.args and ast.unparse(c.func) == "density_nc"]
        used = set()
        for node in ast.walk(self._tree):
            if isinstance(node, ast.BitXor):
                raise self._error("holds ^. Write a power as **.")
            if not isinstance(node, (*_SYNTAX, *_OPERATORS)):
                raise self._error("may hold only numbers, names, + - * / ** and functions.")
            if isinstance(node, ast.Constant) and node not in materials:
                if not isinstance(node.value, int | float):
                    raise self._error(f"holds {node.value!r} where a number belongs.")
                # As floats, powers overflow at once instead of filling the memory.
                node.value = np.float64(str(node.value + 0))
            elif isinstance(node, ast.Call) and (name := ast.unparse(node.func)) not in FUNCTIONS:
                raise self._error(f"calls the unknown {name!r}. {did_you_mean(name, FUNCTIONS)}")
            elif isinstance(node, ast.Name) and all(node is not call.func for call in calls):
                if node.id in known:
                    used.add(node.id)
                elif node.id not in _CONSTANTS:
                    hint = did_you_mean(node.id, sorted(known))
                    raise self._error(f"uses the unknown name {node.id!r}. {hint}")
        return used

    def _error(self, complaint: str) -> InputError:
        return InputError(f"The expression {self.text[:80]!r} {complaint}")
