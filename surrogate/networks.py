"""Stacks of small perceptrons, evaluated together as one batched matrix product per layer."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from surrogate.arrays import Array, Floats, namespace, silu


def new_stack(count: int, sizes: Sequence[int], rng: np.random.Generator) -> dict[str, Floats]:
    """Random weights for `count` networks whose layers have `sizes`, input first."""
    weights: dict[str, Floats] = {}
    for layer, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        gain = 0.3 if layer == len(sizes) - 2 else 1.0
        matrix = rng.normal(0, gain / np.sqrt(fan_in), (count, fan_in, fan_out))
        weights[f"weight{layer}"] = matrix.astype(np.float32)
        weights[f"bias{layer}"] = rng.normal(0, 0.3 * gain, (count, 1, fan_out)).astype(np.float32)
    return weights


def run_stack(
    weights: Mapping[str, Array], values: Array, trace: list[tuple[Array, Array]] | None = None
) -> Array:
    """`[n, f]` or `[count, n, f]` to `[count, n, outputs]`.

    `trace` collects each layer's input and its output before the activation.
    """
    layer = 0
    while True:
        matrix, bias = weights[f"weight{layer}"], weights[f"bias{layer}"]
        xp = namespace(values)
        if xp is np:
            linear = values @ matrix
            linear += bias
        else:
            linear = xp.baddbmm(bias, values.expand(len(matrix), -1, -1), matrix)
        if trace is not None:
            trace.append((values, linear))
        layer += 1
        if f"weight{layer}" not in weights:
            return linear
        values = silu(linear)
