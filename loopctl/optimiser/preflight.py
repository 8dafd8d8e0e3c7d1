"""What the user should know about the prior before the first shot."""

from collections import Counter

import numpy as np

from loopctl.optimiser.scene import Scene
from surrogate.features import PHYSICS_INPUTS
from surrogate.plasma import STANDARD_WAVELENGTH_UM

_LITTLE = 0.25  # of the search space
_LEARNING_RUNS = 100


def preflight(scene: Scene) -> list[str]:
    """Sentences about the gate, and about what the model does not know."""
    prior, problem = scene.prior, scene.setup.problem
    if not prior or not problem.prior:
        return []
    notices = [gate_notice(scene)]
    ensemble = prior.ensemble
    for name, value in ensemble.constants.items():
        if name in problem.prior.inputs or name in scene.space.names:
            notices.append(f"{name} was always {value:g} in training, so the gate ignores it.")
    if unknown := [n for i, n in enumerate(scene.space.names) if i not in prior.known]:
        notices.append(f"The prior knows nothing of {', '.join(unknown)}: the shots must teach it.")
    if unknown := [name for name in scene.setup.responses if name not in prior.layouts]:
        notices.append(f"The model does not predict {', '.join(unknown)}: the shots must teach it.")
    counts = any(r.outcome.spectrum == "count" for r in scene.setup.responses.values())
    spot_varies = any("spot_um(" in text for text in problem.prior.inputs.values())
    if counts and spot_varies and problem.prior.spectrum_factor == "1":
        notices.append(
            "The model's spectra are per area. If a knob changes the spot, the count grows with "
            'its area: set prior.spectrum_factor = "spot_area_m2(spot_um(...))".'
        )
    if set(PHYSICS_INPUTS) <= {*ensemble.inputs, *ensemble.constants}:
        experiment = problem.prior.experiment
        wavelength_um = ensemble.constants.get("wavelength_um", STANDARD_WAVELENGTH_UM)
        differences = []
        if (
            experiment.wavelength_um
            and "wavelength_um" not in ensemble.inputs
            and abs(experiment.wavelength_um / wavelength_um - 1) > 0.03
        ):
            differences.append(
                f"the wavelength is {experiment.wavelength_um:g} um, not {wavelength_um:g}"
            )
        if experiment.angle_deg:
            differences.append(f"the angle of incidence is {experiment.angle_deg:g} degrees, not 0")
        if experiment.material and experiment.material.casefold() not in ("hydrogen", "h", "h2"):
            differences.append(f"the target is {experiment.material}, not hydrogen")
        if differences:
            notices.append(
                f"The experiment differs from the model's runs: {'; '.join(differences)}. "
                "The gate cannot see this. The shots will show how far the trends hold."
            )
    return notices


def gate_notice(scene: Scene, closed: bool = False) -> str:
    """How much the gate admits. If little: why, and the campaign that would teach the model."""
    prior, survey = scene.prior, scene.survey
    if not prior or (closed and survey.admitted.all()):
        return "constraints: no candidate obeys the constraints between knobs here. Loosen them."
    share = float(survey.admitted.mean())
    amount = "none" if closed or not share else "under 1%" if share < 0.01 else f"{share:.0%}"
    notice = f"The gate admits {amount} of the search space."
    if share >= _LITTLE and not closed:
        return notice
    ensemble = prior.ensemble
    culprit = Counter(prior.blame(survey.settings[~survey.admitted][:128])).most_common(1)[0][0]
    inputs = prior.mapping.physics_inputs(survey.settings)
    ranges = {
        name: (float(finite.min()), float(finite.max()))
        for name, column in zip(ensemble.inputs, inputs.T, strict=True)
        if len(finite := column[np.isfinite(column)])
    }
    if culprit not in ranges:
        return f"{notice} prior.inputs.{culprit} gives no number anywhere. Check its expression."
    knobs, constants = [], []
    for name, (low, high) in ranges.items():
        if high - low <= 0.01 * abs(high):
            constants.append(f"{name} = {low:.4g}")
        else:
            log = ", log = true" if ensemble.scales[name].log and low > 0 else ""
            knobs.append(f"{name} = {{ min = {low:.4g}, max = {high:.4g}{log} }}")
    least, most = (f"{end:.3g}" for end in ranges[culprit])
    here = f"is {least}" if least == most else f"runs from {least} to {most}"
    rejects = scene.setup.problem.gate.mode == "reject"
    lines = [
        f"{notice} {culprit} is most to blame: it {here} here, and the model was trained "
        f"from {ensemble.domain[culprit][0]:.3g} to {ensemble.domain[culprit][1]:.3g}.",
        'Set gate.mode = "advise" to fire anyway, or extend the model with this learning campaign:'
        if rejects
        else "This learning campaign would extend the model:",
        "[knobs]",
        *knobs,
        *(["[constants]", *constants] if constants else []),
        "[outcomes]",
        *(f"{name} = {{}}" for name in ensemble.outputs),
        "[learn]",
        f"extend = '{prior.model}'",
        "[adapter.pic]",
        "[stop]",
        f"shots = {_LEARNING_RUNS}",
    ]
    return "\n".join(lines)
