"""What lets one piece of arithmetic serve numpy, for speed, and torch, for gradients."""

import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A numpy array or a torch tensor."""
Floats: TypeAlias = NDArray[np.floating[Any]]


def namespace(values: Array) -> Any:
    """The library that `values` belongs to. Never imports torch."""
    torch = sys.modules.get("torch")
    return torch if isinstance(values, getattr(torch, "Tensor", ())) else np


def working_precision(values: Array) -> Array:
    """Single precision for numpy. Tensors keep theirs, as gradient searches need double."""
    return values.astype(np.float32) if isinstance(values, np.ndarray) else values


def sigmoid(values: Array) -> Array:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * namespace(values).tanh(0.5 * values)


def silu(values: Array) -> Array:
    """The activation x sigmoid(x). It overwrites a numpy argument."""
    xp = namespace(values)
    if xp is not np:
        return xp.nn.functional.silu(values)
    # Without AVX-512, numpy's tanh takes twice as long as exp.
    divisor = np.negative(values)
    with np.errstate(over="ignore"):
        np.exp(divisor, out=divisor)
    divisor += 1
    values /= divisor
    return values


def in_chunks(
    function: Callable[[Floats], tuple[Floats, ...]], rows: NDArray[Any], size: int
) -> tuple[Floats, ...]:
    """Apply `function` to `size` rows at a time, so that its temporaries stay in the cache."""
    if len(rows) <= size:
        return function(rows)
    chunks = np.split(rows, range(size, len(rows), size))
    if len(chunks) < 64:
        parts = [function(chunk) for chunk in chunks]
    else:
        from threadpoolctl import threadpool_limits

        # Matrices this small gain from threads across chunks, not from threads inside BLAS.
        with threadpool_limits(1) as limits:
            threads = limits.get_original_num_threads().get("blas") or 1
            with ThreadPoolExecutor(min(threads, 8)) as pool:
                parts = list(pool.map(function, chunks))
    return tuple(np.concatenate(column) for column in zip(*parts, strict=True))


class Weights:
    """Named numpy arrays, with copies as tensors made on demand."""

    def __init__(self, arrays: Mapping[str, Floats]) -> None:
        self.arrays = dict(arrays)
        self._tensors: dict[tuple[Any, Any], dict[str, Array]] = {}

    def like(self, values: Array) -> Mapping[str, Array]:
        """The arrays in the library, precision and device of `values`."""
        xp = namespace(values)
        if xp is np:
            return self.arrays
        key = values.dtype, values.device
        if key not in self._tensors:
            # A tensor made under inference mode could never take part in a gradient.
            with xp.inference_mode(False):
                self._tensors[key] = {
                    name: xp.tensor(array, dtype=values.dtype, device=values.device)
                    for name, array in self.arrays.items()
                }
        return self._tensors[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.arrays,)


def with_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """`arrays` with `prefix.` before each name."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The inverse of `with_prefix`."""
    start = f"{prefix}."
    return {name[len(start) :]: arrays[name] for name in arrays if name.startswith(start)}
