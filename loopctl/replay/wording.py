"""A replay's findings in sentences and tables, the same for the terminal and the page."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from loopctl.problem import Estimate, Problem
from loopctl.replay.decisions import SAME_SETTING, TIE, Explanation
from loopctl.replay.findings import Findings
from loopctl.replay.scores import scores
from loopctl.replay.walk import ONE_BY_ONE
from surrogate.figures.page import format_value

Block: TypeAlias = str | pd.DataFrame

_PARTS = {"all": "all live shots", "first": "first at a setting", "repeats": "repeats"}
_REASONS = {
    "start": "it is the starting setting in the campaign file",
    "cover": "there was no model yet, so the first shots were spread over the ranges",
    "probe": "for what it gave up, a shot here told most about which setting is the best",
    "explore": "of the settings open to it, this one promised most beyond the best so far",
    "exploit": "it looked the best, and a shot here told most about whether it is",
    "check": "the shot before was dead, so it went back to the best setting to check the machine",
    "repeat": "the only shot at this setting was too surprising to be believed",
    "burst": "it is part of a burst at one setting",
    "travel": "it is a step, within the largest move, towards a setting that promised more",
}


def dialled(setting: Mapping[str, float], problem: Problem) -> dict[str, str]:
    """Values as text. A knob whose range is narrow beside its size gets the digits it needs."""
    texts = {name: format_value(value) for name, value in setting.items()}
    for name, knob in problem.knobs.items():
        value, resolution = setting.get(name, 0), np.ptp(knob.bounds) / 1000
        if value and abs(float(texts[name]) - value) > resolution:
            texts[name] = f"{value:.{math.ceil(math.log10(abs(value) / resolution)) + 1}g}"
    return texts


def setting_text(setting: Mapping[str, float], problem: Problem) -> str:
    return ", ".join(f"{name} = {text}" for name, text in dialled(setting, problem).items())


def interval_text(estimate: Estimate) -> str:
    return "{} ({} to {})".format(*map(format_value, estimate))


def _goals_text(goals: Mapping[str, Estimate]) -> str:
    return "; ".join(f"{name} = {interval_text(value)}" for name, value in goals.items())


def overview(findings: Findings) -> list[Block]:
    log, best = findings.log, findings.recommendation
    unused = f" {log.rows - len(log):,} are not used." * (log.rows > len(log))
    means = findings.walk.settings.goal.mean
    is_flat = len(np.unique(means[np.isfinite(means)])) == 1
    return [
        f"The log has {log.rows:,} shots, at {len(findings.walk.settings):,} settings. "
        f"{findings.measured:,} were measured.{unused}",
        f"Best setting: {setting_text(best.setting, log.problem)}."
        + " But no setting was measured to be better than another." * is_flat,
        f"There, with its 95% interval: {_goals_text(best.goals)}."
        + " It may break a constraint, as may all the others." * (not best.feasible),
    ]


def accuracy(findings: Findings, name: str) -> list[Block]:
    is_log = findings.walk.predictions[name].response.log
    rows = [
        {
            name: _PARTS[part],
            "shots": score.shots,
            "median error": f"{score.median_error:.1%}" if is_log else score.median_error,
            "inside 95%": f"{score.coverage_95:.1%}",
            "log score": score.log_score and round(score.log_score, 2),
            "of a running mean": score.running_mean_log_score
            and round(score.running_mean_log_score, 2),
        }
        for part, score in scores(findings.graded[name]).items()
    ]
    if not rows:
        return [f"The log is too short to judge predictions of {name}."]
    sampled = f" Past shot {ONE_BY_ONE:,}, only a sample was predicted."
    return [
        "Each shot was predicted from those before it. A higher log score is better; the last "
        "column scores a running mean per setting." + sampled * (len(findings.log) > ONE_BY_ONE),
        pd.DataFrame(rows),
    ]


def machine(findings: Findings) -> list[Block]:
    """Scatter, drift, dead shots and the gate."""
    log, walk = findings.log, findings.walk
    blocks: list[Block] = []
    if (scatter := walk.settings.goal.scatter) is not None:
        blocks.append(f"Shots at one setting scatter by {scatter:.0%} (the median).")
    for name, noise in walk.diagnostics.noise.items():
        style = ".0%" if walk.predictions[name].response.log else ".3g"
        text = f"At the best setting, the model puts the scatter of {name} at {noise:{style}}."
        if wander := findings.drift[name]:
            text += f" It drifts by {wander:{style}} in 1,000 shots."
        elif name in findings.drifting:
            text += " It drifts, but the log is too short to give a rate."
        blocks.append(text)
    if count := int(walk.dead.sum()):
        stretches = [
            f"{log.numbers[first]}" + f" to {log.numbers[last]}" * (last > first)
            for first, last in walk.dead_stretches
        ]
        blocks.append(
            f"Dead shots, which gave almost nothing at a setting that works: {count:,} "
            f"({log.counted_by} {', '.join(stretches[:10])}{' and more' * (len(stretches) > 10)}). "
            "They are not held against their settings."
        )
        if runs := walk.dead_runs:
            first, last = log.numbers[list(max(runs, key=lambda run: run[1] - run[0]))]
            blocks.append(
                f"The longest run of them is {first} to {last}. Check what happened then."
            )
    else:
        blocks.append("No shot was dead.")
    if gate := walk.gate:
        which = "" if len(gate.admitted) == len(walk.settings) else " leading"
        blocks.append(
            f"Before any shot, the gate admits {gate.admitted.sum():,} of the "
            f"{len(gate.admitted):,}{which} settings."
        )
    blocks += [
        f"The prior's trends in {name} are trusted at {max(trust, 0):.0%}."
        for name, trust in walk.diagnostics.trust.items()
    ]
    return blocks


def leading_settings(findings: Findings, count: int) -> pd.DataFrame:
    settings, gate = findings.walk.settings, findings.walk.gate
    shown = settings.leading(count)
    log = findings.log
    table = pd.DataFrame(dialled(log.named(point), log.problem) for point in settings.points[shown])
    table["shots fired"] = settings.shots[shown]
    table[f"mean {log.problem.goals[0].text}"] = settings.goal.mean[shown]
    table["standard error"] = settings.goal.standard_error[shown]
    if gate:
        verdicts = pd.Series(np.where(gate.admitted, "admits", "objects"), gate.settings)
        table["the gate"] = verdicts.reindex(shown).to_numpy()
    return table


def next_settings(findings: Findings) -> list[Block]:
    peak, decisions = findings.walk.peak, findings.walk.next_shots
    if not decisions:
        return []
    problem, blocks = findings.log.problem, list[Block]()
    goal = problem.goals[0]
    best = findings.recommendation.goals[goal.text]
    if peak and goal.sign * (peak.goals[goal.text].mean - best.mean) > (best.hi - best.lo) / 10:
        blocks.append(
            f"Between the logged settings, the model expects better at "
            f"{setting_text(peak.setting, problem)}: {_goals_text(peak.goals)}."
        )
    rows = [
        dialled(each.setpoint, problem)
        | {f"{n}, one shot": interval_text(e) for n, e in each.prediction.items()}
        for each in decisions
    ]
    return [*blocks, "A campaign would try these settings next:", pd.DataFrame(rows)]


def searches(findings: Findings) -> list[Block]:
    if not findings.searches:
        return ["No other search was run."]
    archive, goal = findings.archive, findings.log.problem.goals[0].text
    shots = next(iter(findings.searches.values())).regret.shape[1]
    rivals, rows = int(archive.is_best.sum()) - 1, []
    for name, trial in findings.searches.items():
        found: dict[str, Any] = trial.summary()
        never = f"over {shots}" if found["runs"] > 1 else "never"
        arrival = [
            f"{n:.0f}" if math.isfinite(n) else never for n in found["shots_to_best"].values()
        ]
        regret = [f"{value:.3g}" for value in found["cumulative_regret"].values()]
        form = "{} ({} to {})" if found["runs"] > 1 else "{}"
        rows.append(
            {
                "search": name,
                "runs": found["runs"],
                "shots to best": form.format(*arrival),
                f"there by {shots}": f"{found['found']:.0%}",
                f"regret after {shots}": form.format(*regret),
            }
        )
    return [
        f"Each search may fire only {len(archive):,} logged settings, and gets one of that "
        f"setting's recorded shots. The best is the one with the top mean {goal}"
        + f", or any of {rivals:,} more that the log cannot tell from it" * bool(rivals)
        + ".",
        "Shots to best is the median, with the middle 80% of runs. Regret sums each shot's "
        "shortfall from the top mean, with a 95% interval.",
        pd.DataFrame(rows),
        limits(findings),
    ]


def limits(findings: Findings) -> str:
    settings = findings.walk.settings
    text = (
        "The log cannot tell what lies between or beyond its settings, nor what travel and drift "
        "would have cost in another order. The intervals are over seeds, not over days."
    )
    live = int(settings.goal.live[settings.leading(1)[0]])
    if live < 3:
        text += f" The top setting has only {live} live shot{'s' * (live != 1)}, so it may be luck."
    else:
        text += f" The top setting's mean rests on {live:,} shots."
    if findings.decisions:
        text += " A campaign's settings crowd round its optimum, which flatters a random choice."
    if len(findings.log.problem.goals) > 1:
        text += " Only the first goal is scored."
    return text


def decisions(findings: Findings) -> list[Block]:
    if (found := findings.decisions) is None:
        return ["Only a campaign's folder holds loopctl's decisions. This log has none."]
    if found.repeated or found.different:
        text = (
            f"{found.repeated:,} of {found.decisions:,} decisions were repeated from the record "
            f"and its {found.plans:,} plans, with no refit, to {SAME_SETTING:g} of each range."
        )
    else:
        text = "The decisions are shown as recorded. They were not made again."
    if found.ties:
        text += (
            f" {found.ties:,} of those were ties: the replay chose another setting, whose "
            f"prediction is the same to {TIE:.0%} of its interval."
        )
    if found.different:
        text += (
            f" The first to differ is shot {found.different[0]}. Another release of loopctl, or "
            "another processor's rounding, can cause that."
        )
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in found.reasons.most_common())
    tally = f"Reasons: {reasons}. The gate rejected {found.rejected:,} proposals."
    return [*_explained(found.explanation, findings.log.problem), text, tally]


def _explained(shot: Explanation, problem: Problem) -> list[Block]:
    decision = shot.decision
    why = _REASONS.get(decision["reason"], f"its reason was {decision['reason']!r}")
    blocks: list[Block] = [
        f"Shot {shot.shot_id} went to {setting_text(decision['setpoint'], problem)}: {why}."
    ]
    if shot.repeated is not None:
        blocks.append(
            f"The optimiser knew {shot.results_known:,} results, with {shot.pending} pending, "
            f"and its plan had been fitted to {shot.results_planned:,}. "
            + ("The replay chose the same." if shot.repeated else "The replay chose otherwise.")
        )
    if best := shot.best_then:
        there = setting_text(best.setting, problem)
        blocks.append(f"Its best then was {there}: {_goals_text(best.goals)}.")
    measured = {**shot.result.outcomes, **shot.result.derived} if shot.result else {}
    blocks += [
        f"It predicted {name} = {interval_text(Estimate(*predicted))}, and the shot gave "
        f"{'nothing' if measured.get(name) is None else format_value(measured[name])}."
        for name, predicted in decision["prediction"].items()
    ]
    if decision["spread"] is not None:
        verdict = "admitted it" if decision["admitted"] else "objected, but only advises"
        inputs = setting_text(shot.physics_inputs, problem)
        seen = f"The prior saw {inputs}. " * bool(inputs)
        blocks.append(
            f"{seen}The gate {verdict}{', for the shots nearby' * decision['supported']}: the "
            f"spread was {decision['spread']:.3g}, and the threshold {decision['threshold']:.3g}."
        )
    blocks += [
        f"First, the gate rejected {setting_text(each['setpoint'], problem)}, for {each['blame']}."
        for each in decision["rejections"]
    ]
    return blocks
