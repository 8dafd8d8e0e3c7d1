"""The queue file: which code runs, and where."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, model_validator

from adapters.pic.queue.backend import ProgramBackend
from adapters.pic.queue.backends import AnyBackend, BuiltIn, WarpX
from adapters.pic.queue.cluster import DaskExecutor, Slurm, Tls
from adapters.pic.queue.executors import Executor, LocalExecutor, usable_cores
from adapters.pic.queue.template import HERE, Template, read_deck
from adapters.settings import read_toml
from surrogate.errors import InputError, did_you_mean

_CODES: dict[str, type[BaseModel]] = {"builtin": BuiltIn, "warpx": WarpX, "template": Template}


class QueueSettings(BaseModel):
    """Runs go to this computer's cores, unless there is a Dask `scheduler` or `slurm`."""

    model_config = ConfigDict(extra="forbid")

    code: AnyBackend = BuiltIn()
    workers: PositiveInt | None = None
    scheduler: str | None = None
    tls: Tls | None = None
    slurm: Slurm | None = None

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if self.slurm and (self.scheduler or self.workers):
            raise ValueError("[slurm] starts its own scheduler and workers; remove those two keys")
        if self.tls and not self.scheduler:
            raise ValueError("[tls] is for a Dask scheduler; give its address as scheduler")
        return self

    @classmethod
    def load(cls, path: Path | None = None, **overrides: Any) -> Self:
        """Read a queue file, whose paths start at its own folder. Overrides of None are unset."""
        source = str(path or "The queue's options")
        content = read_toml(path)[0] if path else {}
        content |= {key: value for key, value in overrides.items() if value is not None}
        if path:
            _resolve_paths(content, path)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise InputError(f"{source}: {' '.join(map(_explain, error.errors()))}") from None

    def executor(self, folder: Path) -> Executor:
        if self.slurm:
            return DaskExecutor.on_slurm(self.slurm, self.code.cores, folder)
        if self.scheduler:
            return DaskExecutor.connect(self.scheduler, self.tls, self.workers)
        if isinstance(self.code, ProgramBackend):
            search_path = self.code.environment.get("PATH")
            for program in self.code.programs:
                if not shutil.which(program, path=search_path):
                    raise InputError(
                        f"The program {program!r} is not on the PATH, or is not executable. "
                        f"Install it, or give its path; {HERE} is the queue file's folder."
                    )
        return LocalExecutor(self.workers or max(1, usable_cores() // self.code.cores))


def _resolve_paths(content: dict[str, Any], path: Path) -> None:
    """Anchor the paths at the queue file, and put the decks' text in place of their names."""
    here = path.resolve().parent
    if isinstance(tls := content.get("tls"), dict):
        content["tls"] = {key: here / Path(str(file)).expanduser() for key, file in tls.items()}
    code = content.get("code")
    if not isinstance(code, dict):
        return
    code.setdefault("kind", "template" if "command" in code else "builtin")
    if code["kind"] != "template":
        return
    if "inputs" in content:
        code["inputs"] = content.pop("inputs")
    names = code.get("decks", [])
    code["decks"], code["here"] = {}, str(here)
    for name in names if isinstance(names, list) else [names]:
        deck = here / str(name)
        if not deck.is_file():
            raise InputError(f"{path}: code.decks names {deck}, which is not there.")
        if deck.name in code["decks"]:
            raise InputError(f"{path}: code.decks has two files named {deck.name}. Rename one.")
        code["decks"][deck.name] = read_deck(deck).replace(HERE, str(here))
    code["digests"] = {}
    for key in ("command", "post"):
        if isinstance(code.get(key), list):
            code[key] = [str(argument).replace(HERE, str(here)) for argument in code[key]]
            code["digests"] |= _digests(code[key])


def _digests(arguments: list[str]) -> dict[str, str]:
    """A hash of each program and file that a command names outside the run's folder."""
    digests = {}
    for argument in arguments:
        file = shutil.which(argument, os.R_OK)
        if file and Path(file).is_absolute() and Path(file).is_file():
            with Path(file).open("rb") as stream:
                digests[argument] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digests


def _explain(fault: Any) -> str:
    place = [str(part) for part in fault["loc"]]
    tables: dict[str, type[BaseModel]] = {**_CODES, "tls": Tls, "slurm": Slurm}
    key = ".".join(part for part in place if part not in _CODES)
    if fault["type"] == "extra_forbidden":
        table = tables[place[-2]] if len(place) > 1 else QueueSettings
        return f"{key} is no known key. {did_you_mean(place[-1], table.model_fields)}"
    if fault["type"] in ("list_type", "tuple_type") and place[-1] in (
        "command",
        "post",
        "launcher",
    ):
        return f'{key} must be a list of arguments, such as ["mpirun", "-n", "4", "epoch2d"].'
    return f"{key}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}.".removeprefix(": ")
