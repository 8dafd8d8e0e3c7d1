"""The compiled particle-in-cell steps. Units and arrays are described in `state`.

In 1D an electron's transverse canonical momentum is conserved, so its transverse momentum is the
vector potential at its place, and no Boris rotation is needed. The longitudinal field comes from
Gauss's law. Particles have quadratic shapes and feel the energy-conserving, linear field.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.compiling import compiled
from adapters.pic.solver import lanes
from adapters.pic.solver.lanes import WIDTH, load, sqrt, store
from adapters.pic.solver.state import (
    MARGIN,
    MASS_RATIO,
    Electrostatics,
    Light,
    Mesh,
    Particles,
    Singles,
)

Lanes = Any
Span = tuple[int, int]

kernel = compiled(nogil=True)
inlined = compiled(cache=False, forceinline=True)  # into the kernel that calls it


@inlined
def clamp(x: Lanes, low: float, high: float) -> Lanes:
    """`x`, held between two bounds."""
    return lanes.minimum(lanes.maximum(x, low), high)


@inlined
def mesh_coordinate(z: Lanes, mesh: Mesh) -> Lanes:
    """The position in cells of the stretched mesh."""
    inner = clamp(z, mesh.low, mesh.high)
    beyond = z - inner
    widening = sqrt(1 + lanes.maximum(beyond, 0 - beyond) * (1 / mesh.growth))
    x = (inner + 2 * beyond / (1 + widening)) * (1 / mesh.cell) + mesh.origin
    return clamp(x, MARGIN, mesh.cells - MARGIN)


@inlined
def light_coordinate(z: Lanes, light: Light, dt: float) -> Lanes:
    """The position in cells of the light's grid. Node i lies at i + 1/2."""
    return clamp((z - light.start) * (1 / dt), WIDTH // 2, len(light.potential) - WIDTH // 2)


@inlined
def field_at(field: Singles, x: Lanes) -> Lanes:
    """The longitudinal field, linear between a cell's edges."""
    cell = lanes.floor(x)
    left, right, _ = lanes.gather(field, cell)
    return left + (x - cell) * (right - left)


@inlined
def deposit(shares: Singles, x: Lanes, amount: Lanes) -> None:
    """Share `amount` among three cells with the quadratic spline."""
    cell = lanes.floor(x)
    inside = x - cell
    left = 0.5 * amount * (1 - inside) * (1 - inside)
    right = 0.5 * amount * inside * inside
    lanes.add_to_rows(shares, cell, left, amount - left - right, right)


@inlined
def collect(shares: Singles, i: int) -> Lanes:
    """What was deposited in the cells from `i` on."""
    from_neighbours = lanes.load_column(shares, i + 1, 0) + lanes.load_column(shares, i - 1, 2)
    return lanes.load_column(shares, i, 1) + from_neighbours


@inlined
def clear(array: Singles, start: int, stop: int) -> None:
    """Zero part of an array, counted as if it were flat."""
    for i in range(start, stop, WIDTH):
        store(array, i, lanes.spread(0))


@kernel
def deposit_all(shares: Singles, x: Singles, amount: Singles) -> None:
    """Deposit every particle."""
    for i in range(0, len(amount), WIDTH):
        deposit(shares, load(x, i), load(amount, i))


@kernel
def deposit_charge(particles: Particles, mesh: Mesh, grid: Electrostatics, x: Singles) -> None:
    """Deposit a species on the mesh, and leave its coordinates in `x`."""
    for i in range(0, len(particles.z), WIDTH):
        store(x, i, mesh_coordinate(load(particles.z, i), mesh))
    deposit_all(grid.shares, x, particles.weight)


@kernel
def collect_protons(grid: Electrostatics, span: Span) -> None:
    """Turn the deposited shares into the proton charge."""
    for i in range(span[0], span[1], WIDTH):
        store(grid.proton_charge, i, collect(grid.shares, i))
    clear(grid.shares, span[0] * lanes.ROW, span[1] * lanes.ROW)


@kernel
def solve_gauss(grid: Electrostatics, span: Span) -> None:
    """Sum the charge from the right, so that rounding is least at the forward ion front."""
    beyond = lanes.spread(0)
    for i in range(span[1] - WIDTH, span[0] - 1, -WIDTH):
        within = lanes.sum_from_right(collect(grid.shares, i) - load(grid.proton_charge, i))
        field = beyond + within
        store(grid.field, i, field)
        store(grid.field_sum, i, load(grid.field_sum, i) + field)
        beyond = beyond + lanes.first(within)
    clear(grid.shares, span[0] * lanes.ROW, span[1] * lanes.ROW)


@kernel
def push_ballistic(
    particles: Particles, x: Singles, field: Singles, kick: float, dt: float
) -> None:
    """Leapfrog in the longitudinal field alone."""
    for i in range(0, len(particles.z), WIDTH):
        momentum = load(particles.momentum, i) + kick * field_at(field, load(x, i))
        store(particles.momentum, i, momentum)
        store(particles.z, i, load(particles.z, i) + dt * momentum / sqrt(1 + momentum * momentum))


@kernel
def sample_light(
    z: Singles, light: Light, dt: float, x: Singles, a: Singles, slope: Singles
) -> None:
    """Write each electron's coordinate, the vector potential there, and its slope."""
    for i in range(0, len(z), WIDTH):
        place = light_coordinate(load(z, i), light, dt)
        cell = lanes.floor(place)
        left, centre, right = lanes.gather(light.potential, cell - 1)
        inside, rise, bend = place - cell, centre - left, left + right - 2 * centre
        store(x, i, place)
        store(a, i, 0.5 * (left + centre) + inside * (rise + 0.5 * inside * bend))
        store(slope, i, (rise + inside * bend) * (1 / dt))


@kernel
def push_in_light(
    electrons: Particles, x: Singles, field: Singles, a: Singles, slope: Singles, dt: float
) -> None:
    """Leapfrog with the light's force, -a a' / gamma. Leaves the current in `slope`."""
    for i in range(0, len(electrons.z), WIDTH):
        quiver = load(a, i)
        mass_squared = 1 + quiver * quiver
        electric = (-0.5 * dt) * field_at(field, load(x, i))
        magnetic = (-0.5 * dt) * quiver * load(slope, i)
        start = load(electrons.momentum, i) + electric
        midway = start + magnetic / sqrt(mass_squared + start * start)
        inverse_gamma = 1 / sqrt(mass_squared + midway * midway)
        momentum = start + electric + 2 * magnetic * inverse_gamma
        ahead = 1.5 * quiver - 0.5 * load(electrons.quiver, i)
        speed = momentum / sqrt(1 + ahead * ahead + momentum * momentum)
        store(electrons.z, i, load(electrons.z, i) + dt * speed)
        store(electrons.momentum, i, momentum)
        store(electrons.quiver, i, quiver)
        store(slope, i, load(electrons.weight, i) * quiver * inverse_gamma)


@inlined
def cross_vacuum(now: Singles, then: Singles, start: int, stop: int) -> None:
    """The wave equation at c dt = dz, where it is exact."""
    for i in range(start, stop, WIDTH):
        store(then, i, load(now, i - 1) + load(now, i + 1) - load(then, i))


@kernel
def advance_light(light: Light, span: Span, dt: float, incoming: float) -> None:
    """Overwrite `previous` with the next potential.

    The filter, 1 - sin^4(k dz / 2), takes out the one wave that is unstable at c dt = dz.
    """
    now, then, current = light.potential, light.previous, light.current
    end = len(now) - WIDTH
    cross_vacuum(now, then, WIDTH, end)
    for i in range(span[0], span[1], WIDTH):
        store(current, i, collect(light.shares, i))
    for i in range(span[0], span[1], WIDTH):
        near = load(current, i - 1) + load(current, i + 1)
        far = load(current, i - 2) + load(current, i + 2)
        store(then, i, load(then, i) - (dt / 16) * (10 * load(current, i) + 4 * near - far))
    clear(current, span[0], span[1])
    then[WIDTH - 1] = now[WIDTH] + incoming
    then[end] = now[end - 1]
    clear(light.shares, (span[0] - WIDTH) * lanes.ROW, (span[1] + WIDTH) * lanes.ROW)


@kernel
def advance(
    electrons: Particles,
    protons: Particles,
    mesh: Mesh,
    grid: Electrostatics,
    span: Span,
    light: Light,
    light_span: Span,
    incoming: NDArray[np.float64],
    scratch: Singles,
    dt: float,
    proton_steps: int,
    subcycles: int,
) -> float:
    """Take `proton_steps` x `subcycles` electron steps, an even number.

    `incoming` drives the left boundary at each step, or is empty once the light has gone.
    `scratch` is (5, particles). Returns the energy of the light that left on the right.
    """
    x, proton_x, light_x, a, slope = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    exit_node = len(light.potential) - WIDTH
    escaped = 0.0
    for proton_step in range(proton_steps):
        deposit_charge(protons, mesh, grid, proton_x)
        collect_protons(grid, span)
        clear(grid.field_sum, span[0], span[1])
        for step in range(proton_step * subcycles, (proton_step + 1) * subcycles):
            deposit_charge(electrons, mesh, grid, x)
            solve_gauss(grid, span)
            if len(incoming) == 0:
                push_ballistic(electrons, x, grid.field, -dt, dt)
                continue
            sample_light(electrons.z, light, dt, light_x, a, slope)
            push_in_light(electrons, x, grid.field, a, slope, dt)
            deposit_all(light.shares, light_x, slope[: len(electrons.z)])
            advance_light(light, light_span, dt, incoming[step])
            escaped += (light.previous[exit_node] - light.potential[exit_node]) ** 2 / dt
            light = Light(light.previous, light.potential, light.current, light.shares, light.start)
        push_ballistic(protons, proton_x, grid.field_sum, dt / MASS_RATIO, dt * subcycles)
    return escaped
