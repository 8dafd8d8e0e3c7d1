"""Which panels a campaign has, and what is in each. The page and the report both show these."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import combinations, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from loopctl.monitor import history_figures
from loopctl.monitor.digest import END_SHOTS, SAMPLE_SHOTS, Digest, Shots, Span
from loopctl.monitor.headline import number
from loopctl.problem import Z_95
from loopctl.shot_figures import calibration
from surrogate.errors import InputError
from surrogate.figures.page import PLOT_CONFIG, Section, render_block

if TYPE_CHECKING:
    from loopctl.monitor.model import Model, Models

_SPANS: dict[Span, str] = {
    "all": "all shots",
    "latest": f"latest {END_SHOTS}",
    "first": f"first {END_SHOTS}",
}
_REPORTED_KNOBS = 4
_PARETO_ROWS = 8
_EVENT_ROWS = 12
_FEWEST_GRADED = 5


class Choices:
    """What the reader has picked in a panel, and what there was to pick from."""

    def __init__(self, picked: Mapping[str, str] | None) -> None:
        self._picked = picked or {}
        self.can_pick = picked is not None  # not in a report, which shows more instead
        self.menus: list[dict[str, Any]] = []

    def pick(self, name: str, options: list[str]) -> str:
        """The reader's pick if it is still on offer, or else the first option."""
        value = self._picked[name] if self._picked.get(name) in options else options[0]
        if len(options) > 1:
            self.menus.append({"name": name, "options": options, "value": value})
        return value

    def pick_all(self, name: str, options: list[str]) -> list[str]:
        """One option on the page, and all of them in a report."""
        return [self.pick(name, options)] if self.can_pick else options


class _Panel(NamedTuple):
    title: str
    wide: bool
    draw: Callable[[Choices], Iterator[Any]]


class Panels:
    """A campaign's panels, as of the last `refresh`."""

    def __init__(self, folder: Path) -> None:
        self._digest = Digest(folder)
        self._shots: dict[Span, Shots] = {}

    def refresh(self) -> None:
        if self._digest.refresh():
            self._shots.clear()
            vars(self).pop("_model", None)

    def titles(self) -> list[dict[str, Any]]:
        return [{"key": k, "title": p.title, "wide": p.wide} for k, p in self._panels().items()]

    def sections(self) -> list[Section]:
        return [Section(p.title, self._blocks(p, Choices(None))) for p in self._panels().values()]

    def as_json(self, query: Mapping[str, str]) -> str:
        """The panel named by `key`, drawn with the reader's other picks."""
        choices, panel = Choices(query), self._panels().get(query.get("key", ""))
        blocks = [
            {"figure": block.to_dict(), "config": PLOT_CONFIG}
            if isinstance(block, go.Figure)
            else {"html": render_block(block)}
            for block in (self._blocks(panel, choices) if panel else ())
        ]
        return str(to_json_plotly({"blocks": blocks, "menus": choices.menus}))

    def _blocks(self, panel: _Panel, choices: Choices) -> list[Any]:
        try:
            return list(panel.draw(choices))
        except InputError as error:  # such as a record that was copied without its models
            return [f"This cannot be drawn. {error}"]

    def _panels(self) -> dict[str, _Panel]:
        digest, events = self._digest, {"events": _Panel("Events", True, self._events)}
        if digest.start is None:
            return events
        file, fired = digest.file, bool(len(self._of("all")))
        has_spectra = any(result.spectrum is not None for result in digest.results.values())
        offered = {
            "outcome": (True, _Panel("Outcome", True, self._outcome)),
            "slice": (True, _Panel("Model", False, self._slice)),
            "learning": (file.learn, _Panel("Held-out error", True, self._learning)),
            "pareto": (len(file.goals) > 1 and fired, _Panel("Pareto front", False, self._pareto)),
            "knobs": (fired, _Panel("Knobs", True, self._knobs)),
            "spectrum": (has_spectra, _Panel("Latest spectrum", False, self._spectrum)),
            "profiles": (self._axes > 1, _Panel("Model along each knob", True, self._profiles)),
            "gate": (fired and (file.prior or file.learn), _Panel("Gate", False, self._gate)),
            "calibration": (fired, _Panel("Calibration", True, self._calibration)),
            "trust": (fired and file.goals, _Panel("Prior and machine", False, self._trust)),
        }
        return {key: panel for key, (wanted, panel) in offered.items() if wanted} | events

    @property
    def _axes(self) -> int:
        return len(self._digest.file.knobs) + len(self._digest.file.context)

    @cached_property
    def _models(self) -> "Models":
        # Here, so that the first figure does not wait for the optimiser and SciPy to load.
        from loopctl.monitor.model import Models

        return Models()

    @cached_property
    def _model(self) -> "Model | None":
        return self._models.of(self._digest)

    def _of(self, span: Span) -> Shots:
        if span not in self._shots:
            self._shots[span] = self._digest.shots(span)
        return self._shots[span]

    def _span(self, choices: Choices) -> tuple[Shots, list[str]]:
        """The shots that the reader asks for, and a note if they are a sample."""
        spans = _SPANS if self._digest.highest_shot > END_SHOTS else {"all": _SPANS["all"]}
        picked = choices.pick("shots", list(spans.values()))
        span = next(span for span, words in _SPANS.items() if words == picked)
        shots, count = self._of(span), self._digest.highest_shot
        sampled = span == "all" and count > SAMPLE_SHOTS
        return shots, [f"An even sample: {len(shots):,} of {count:,} shots."] * sampled

    def _outcome(self, choices: Choices) -> Iterator[Any]:
        file = self._digest.file
        texts = list(dict.fromkeys([*(goal.text for goal in file.goals), *file.outcomes]))
        texts, (shots, notes) = choices.pick_all("show", texts), self._span(choices)
        if not len(shots):
            yield "No shot has been fired yet."
            return
        for text in texts:
            yield history_figures.outcome_by_shot(file, shots, text, self._digest.label)
        yield from notes
        if notes and not choices.can_pick and len(first := self._of("first")):
            yield history_figures.outcome_by_shot(file, first, texts[0], self._digest.label)
            yield "The first shots, each of them."

    def _knobs(self, choices: Choices) -> Iterator[Any]:
        digest, (shots, notes) = self._digest, self._span(choices)
        if len(shots):
            best = digest.status.get("best") or {}
            yield history_figures.knob_traces(digest.file, shots, best, digest.label)
            yield from notes

    def _slice(self, choices: Choices) -> Iterator[Any]:
        from loopctl.monitor.model_figures import slices

        if self._axes == 1 or not (model := self._model):
            yield from self._profiles(choices)
            return
        for quantity in choices.pick_all("show", model.quantities):
            names = model.by_influence(quantity)
            pairs = list(combinations(names[:_REPORTED_KNOBS], 2))
            if choices.can_pick:
                x = choices.pick("x", names)
                pairs = [(x, choices.pick("y", [name for name in names if name != x]))]
            yield slices(model, quantity, pairs, self._of("all"), self._digest.label)
        yield self._about_model()

    def _profiles(self, choices: Choices) -> Iterator[Any]:
        from loopctl.monitor.model_figures import profiles

        if not (model := self._model):
            yield "There is no model yet. It needs a few measured shots."
            return
        for quantity in choices.pick_all("show", model.quantities):
            yield profiles(model, quantity, self._of("all"), self._digest.label)
        yield self._about_model()

    def _about_model(self) -> str:
        digest, notes = self._digest, []
        if self._axes > 2 or digest.file.context:
            where = "their best" if digest.status.get("best") else "the middle of their ranges"
            context = ", and the context as last measured" if digest.file.context else ""
            notes.append(f"The other knobs are at {where}{context}.")
        if any(not digest.file.outcomes_in(rule.keep) for rule in digest.file.constraints):
            notes.append("What a constraint forbids is blank.")
        if not digest.file.learn and digest.recipe is None:
            notes.append("This is the prior alone: no shot has corrected it yet.")
        elif not digest.file.learn and digest.highest_shot > SAMPLE_SHOTS:
            notes.append(f"Rebuilt from {len(digest.results):,} of {digest.highest_shot:,} shots.")
        return " ".join(notes)

    def _spectrum(self, choices: Choices) -> Iterator[Any]:
        from loopctl.monitor.model_figures import spectrum_on_band
        from loopctl.monitor.spectrum import latest_spectrum

        try:
            model = self._model
        except InputError:  # the model's own panel says why
            model = None
        latest = latest_spectrum(self._digest, model)
        if latest is None:
            yield "No measured shot has a spectrum with an energy axis yet."
            return
        yield spectrum_on_band(latest, self._digest.file.diagnostic.unit)
        if band := latest.band:
            carried = ", carried to this setting by the ensemble" if band.predicted else ""
            yield f"The band is from the {band.shots} spectra before it{carried}."

    def _pareto(self, choices: Choices) -> Iterator[Any]:
        digest, front = self._digest, self._digest.status.get("pareto", [])
        yield history_figures.pareto_front(digest.file, self._of("all"), front, digest.label)
        rows = [
            {name: estimate["mean"] for name, estimate in point["goals"].items()} | point["best"]
            for point in front[:: len(front) // _PARETO_ROWS + 1]
        ]
        yield pd.DataFrame(rows).rename(columns=digest.label)

    def _gate(self, choices: Choices) -> Iterator[Any]:
        digest, (shots, notes) = self._digest, self._span(choices)
        if not len(shots):
            return
        yield history_figures.gate_verdicts(shots)
        if digest.file.learn:
            yield "A learning campaign seeks the runs that the gate would reject."
        elif digest.file.gate.mode == "advise":
            yield "The gate only advises: it records its verdict, and the shot is fired."
        else:
            blames = Counter(b for i in shots.intents if i for _, b in i.rejections)
            shares = {
                f"blamed on {name}": f"{count / blames.total():.0%}"
                for name, count in blames.most_common(3)
            }
            yield {"proposals rejected": f"{digest.status['rejected']:,}"} | shares
        yield from notes

    def _calibration(self, choices: Choices) -> Iterator[Any]:
        file = self._digest.file
        predicted = [name for i in self._of("latest").intents if i for name in i.prediction]
        names = [name for name in file.outcomes if name in predicted]
        names, (shots, notes) = names and choices.pick_all("show", names), self._span(choices)
        graded = {name: history_figures.graded_shots(file, shots, name) for name in names}
        graded = {name: each for name, each in graded.items() if len(each) >= _FEWEST_GRADED}
        for name, each in graded.items():
            yield calibration(each)
            held = (each["sigmas"].abs() <= Z_95).mean()
            yield f"The 95% intervals of {name} held {held:.0%} of {len(each):,} shots."
        yield from notes if graded else ["Too few shots have been predicted yet."]

    def _trust(self, choices: Choices) -> Iterator[Any]:
        digest, learnt = self._digest, self._digest.status.get("diagnostics", {})
        facts = {f"trust in the prior: {n}": _share(v) for n, v in learnt.get("trust", {}).items()}
        for key, words in (("noise", "scatter"), ("drift", "drift in 1,000 shots")):
            for name, value in learnt.get(key, {}).items():
                if history_figures.is_log(digest.file, self._of("latest"), name):
                    facts[f"{words}: {name}"] = _share(value)
                elif value is not None:
                    facts[f"{words}: {digest.label(name)}"] = number(value, 2)
        if scale := learnt.get("energy_scale"):
            facts["measured energy / predicted"] = number(scale, 2)
        yield facts | {"dead shots": f"{learnt.get('dead_shots', 0):,}"}
        if offsets := learnt.get("knob_offsets"):
            shown = {digest.label(name): number(value, 2) for name, value in offsets.items()}
            yield pd.DataFrame(shown.items(), columns=["knob", "offset, as the prior sees it"])
        if not digest.file.prior:
            yield "This campaign has no prior."
        yield from learnt.get("notices", ())

    def _learning(self, choices: Choices) -> Iterator[Any]:
        lessons = [lesson.body for lesson in self._digest.lessons if lesson.body["errors"]]
        if not lessons:
            yield "No model has been tested yet."
            return
        yield history_figures.learning_curve(lessons, self._digest.label)
        yield f"Each model is judged on the {lessons[-1]['held_out']}."

    def _events(self, choices: Choices) -> Iterator[Any]:
        rows = []
        # A stuck stage can complain of every shot, which would push all else off the list.
        runs = groupby(self._digest.events, lambda e: e.body["name"] == "readback" or -e.seq)
        for _, run in islice(runs, _EVENT_ROWS if choices.can_pick else None):
            newest, *older = run
            body, when = newest.body, time.localtime(newest.time_s)
            message = body["message"] or body.get("error") or ""
            message = message or (f"Trained on {body['runs']} runs." if "runs" in body else "")
            more = f" And {len(older)} more like it." if older else ""
            name = body["name"].replace("_", " ")
            rows.append((time.strftime("%d %b %H:%M:%S", when), name, message[:600] + more))
        columns = [f"time ({time.strftime('%Z')})", "event", "message"]
        yield pd.DataFrame(rows, columns=columns) if rows else "Nothing has happened yet."


def _share(value: float | None) -> str:
    return f"{max(value or 0, 0):.0%}"
