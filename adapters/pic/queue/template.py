"""The back end for any other code: the user's deck with {{placeholders}}, and their commands."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from adapters.pic.queue.backend import Command, ProgramBackend
from adapters.pic.queue.result import Output, RunError
from surrogate import spectra
from surrogate.errors import InputError, did_you_mean

HERE = "{{here}}"
PLACEHOLDER = re.compile(r"\{\{\s*([^\W\d]\w*)\s*\}\}")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?"
_FROM_SPECTRUM = ["e_max_mev", "flux_per_m2"]


def fill(template: str, values: Mapping[str, float]) -> str:
    """Put in numbers at full precision; whole ones without a point, as counts and seeds need."""
    return PLACEHOLDER.sub(lambda found: repr(float(values[found[1]])).removesuffix(".0"), template)


def read_back(template: str, deck: str) -> dict[str, float]:
    """The values in a filled deck, found by the template's lines that hold placeholders.

    Spacing and trailing comments may differ. Where several lines look alike, as in EPOCH's
    species blocks, their order tells them apart.
    """
    values: dict[str, float] = {}
    template_lines, deck_lines = _bare_lines(template), _bare_lines(deck)
    for place, line in enumerate(template_lines):
        pieces = PLACEHOLDER.split(line)
        if len(pieces) == 1:
            continue
        pattern = re.compile(f"({_NUMBER})".join(map(re.escape, pieces[::2])))
        alike = [
            index
            for index, other in enumerate(template_lines)
            if pattern.fullmatch(PLACEHOLDER.sub("0", other))
        ]
        matches = [match for other in deck_lines if (match := pattern.fullmatch(other))]
        if len(matches) == len(alike):
            numbers = matches[alike.index(place)].groups()
            for name, number in zip(pieces[1::2], numbers, strict=True):
                values.setdefault(name, float(number.lower().replace("d", "e")))
    return values


def _bare_lines(text: str) -> list[str]:
    return [re.sub(r"\s+|[#!].*", "", line) for line in text.splitlines()]


class Template(ProgramBackend):
    """`decks` maps the name of each input file to its text.

    The results are read from `openpmd` (protons at the last step), from `table` (one row of
    `outcomes`, or the columns energy_mev and spectrum), or from both.
    """

    _NOT_IDENTITY: ClassVar[set[str]] = ProgramBackend._NOT_IDENTITY | {"here"}

    kind: Literal["template"] = "template"
    here: str = ""  # the queue file's folder, which has taken the place of `HERE`
    decks: dict[str, str]
    inputs: dict[str, tuple[float, float]]
    command: Command
    stdin: str = ""
    post: Command | None = None
    openpmd: str | None = None
    species: str | None = None
    axis: Literal["x", "y", "z"] | None = None
    table: str | None = None
    outcomes: tuple[str, ...] = ()
    # Of the commands' programs and scripts, so that a mended one does not meet the old results.
    digests: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.openpmd or self.table):
            raise ValueError("name the run's output, as openpmd or as table")
        if self.outcomes and not self.table:
            raise ValueError("outcomes are columns of a table; name that file as table")
        if clash := {"seed", "cost_s", *self.outcome_names} & set(self.inputs):
            raise ValueError(f"the input {clash.pop()!r} has the name of a result; rename it")
        for name, (low, high) in self.inputs.items():
            if not -np.inf < low <= high < np.inf:
                raise ValueError(f"give the input {name!r} as [lowest, highest]")
        for name in self.decks:
            if PurePath(name).name != name:
                raise ValueError(f"the deck {name!r} must have a plain file name")
        texts = {**self.decks, "command": " ".join([*self.command, self.stdin, *(self.post or ())])}
        unused = set(self.inputs)
        for source, text in texts.items():
            for found in PLACEHOLDER.finditer(text):
                unused.discard(found[1])
                if found[1] not in (*self.inputs, "seed"):
                    line = text.count("\n", 0, found.start()) + 1
                    raise ValueError(
                        f"{source}, line {line}: {found[0]} is not under [inputs]. "
                        f"{did_you_mean(found[1], [*self.inputs, 'seed'])}"
                    )
        if unused:
            name = min(unused)
            raise ValueError(f"the input {name!r} would do nothing: put {{{{{name}}}}} in the deck")
        return self

    @property
    def input_limits(self) -> dict[str, tuple[float, float]]:
        return self.inputs

    @property
    def outcome_names(self) -> list[str]:
        derived = _FROM_SPECTRUM if self.openpmd or not self.outcomes else []
        return list(dict.fromkeys([*derived, *self.outcomes]))

    @property
    def solver(self) -> str:
        texts = json.dumps([self.decks, self.command, self.stdin, self.post])
        if self.here:  # a study that has been moved, or is mounted elsewhere, runs the same code
            texts = texts.replace(json.dumps(self.here)[1:-1], HERE)
        return f"template-{hashlib.sha256(texts.encode()).hexdigest()[:8]}"

    @property
    def programs(self) -> list[str]:
        return [*self.command[:1], *(self.post or [])[:1]]

    def prepare(
        self, inputs: Mapping[str, float], seed: int, folder: Path
    ) -> tuple[Sequence[str], str]:
        values = {**inputs, "seed": seed}
        for name, text in self.decks.items():
            (folder / name).write_text(fill(text, values), encoding="utf-8")
        return [fill(argument, values) for argument in self.command], fill(self.stdin, values)

    def inputs_of(self, folder: Path) -> dict[str, float]:
        values: dict[str, float] = {}
        for name, text in self.decks.items():
            if (folder / name).exists():
                values |= read_back(text, read_deck(folder / name))
        return values

    def read(self, inputs: Mapping[str, float], seed: int, folder: Path) -> Output:
        written = [name for name in (self.table, self.openpmd) if name]
        # A finished folder that is imported may have been post-processed already.
        if self.post and (
            self.has_finished(folder) or not all((folder / name).exists() for name in written)
        ):
            try:
                self.launch([fill(each, {**inputs, "seed": seed}) for each in self.post], folder)
            except RunError as error:
                raise RunError("unreadable", f"The post-processing failed. {error}") from error
        try:
            output = self._read_protons(folder / self.openpmd) if self.openpmd else Output()
            if self.table:
                self._add_table(output, folder / self.table)
        except (InputError, OSError) as error:
            raise RunError("unreadable", f"The run's output cannot be read. {error}") from error
        return output.model_copy(update={"labels": {"solver": self.solver}})

    def _read_protons(self, path: Path) -> Output:
        from adapters.pic.openpmd import read_protons

        energy_mev, weight = read_protons(path, self.species, self.axis)
        if not (np.isfinite(energy_mev).all() and np.isfinite(weight).all()):
            raise RunError("nan", f"The protons in {path} hold NaN or infinity.")
        axis, spectrum = spectra.smooth_spectrum(energy_mev, weight)
        return Output(
            outcomes={
                "e_max_mev": axis[-1],
                "flux_per_m2": spectra.flux_per_m2(energy_mev, weight),
            },
            energy_mev=axis.tolist(),
            spectrum=spectrum.tolist(),
        )

    def _add_table(self, output: Output, path: Path) -> None:
        from surrogate.tables import find_columns, read_table

        table = read_table(path)
        if self.outcomes:
            rows = find_columns(table, self.outcomes, str(path)).drop_duplicates()
            if len(rows) != 1:
                raise InputError(f"{path} has {len(rows)} different rows of outcomes. Write one.")
            output.outcomes |= {name: float(rows[name].iloc[0]) for name in self.outcomes}
            if not {"energy_mev", "spectrum"} <= set(table.columns):
                return
        curve = find_columns(table, ["energy_mev", "spectrum"], str(path)).sort_values("energy_mev")
        energy_mev, spectrum = curve["energy_mev"].to_numpy(), curve["spectrum"].to_numpy()
        output.energy_mev, output.spectrum = energy_mev.tolist(), spectrum.tolist()
        if not (self.outcomes or self.openpmd):
            output.outcomes = {
                "e_max_mev": float(energy_mev[spectrum > 0].max(initial=0.0)),
                "flux_per_m2": spectra.flux_per_m2(energy_mev, spectrum * np.gradient(energy_mev)),
            }


def read_deck(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"The deck {path} is not UTF-8 text ({error}). Save it so.") from error
