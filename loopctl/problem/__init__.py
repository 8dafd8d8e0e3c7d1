"""What a campaign searches, and the plain data that pass to and from the optimiser. No torch."""

from loopctl.problem.problem import Problem
from loopctl.problem.sections import (
    Constraint,
    Context,
    Diagnostic,
    Experiment,
    GateSection,
    Goal,
    KnobSection,
    LearnGoal,
    MachineSection,
    Outcome,
    PriorSection,
)
from loopctl.problem.shots import (
    Z_95,
    ClosedNow,
    Decision,
    Diagnostics,
    Estimate,
    Observation,
    Recommendation,
    Rejection,
)

__all__ = [
    "Z_95",
    "ClosedNow",
    "Constraint",
    "Context",
    "Decision",
    "Diagnostic",
    "Diagnostics",
    "Estimate",
    "Experiment",
    "GateSection",
    "Goal",
    "KnobSection",
    "LearnGoal",
    "MachineSection",
    "Observation",
    "Outcome",
    "PriorSection",
    "Problem",
    "Recommendation",
    "Rejection",
]
