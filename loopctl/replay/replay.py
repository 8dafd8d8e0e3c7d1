"""The replay of a log, from its file to its findings."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from loopctl.campaign.campaign import Campaign
from loopctl.campaign.recorded import recorded_file
from loopctl.problem import Problem
from loopctl.record.database import RECORD_FILE
from loopctl.record.reader import Record
from loopctl.replay.decisions import repeat_decisions
from loopctl.replay.findings import Findings
from loopctl.replay.log import needs_spectra, read_log_table, shot_log
from loopctl.replay.question import amended, problem_of_log, problem_tables, read_problem
from loopctl.replay.searches import Archive, compare_searches
from loopctl.replay.walk import walk_through, with_derived_outcomes
from surrogate.errors import InputError
from surrogate.notices import Notices, kept_notices
from surrogate.tables.histories import latest_history

logger = logging.getLogger(__name__)
notice = Notices(__name__)

_SEEDS = 20


def locate(log: str | Path) -> Path:
    """A table's path as it is. A campaign's file or record stands for its folder.

    An Optimas folder stands for its history.
    """
    path = Path(log)
    if path.suffix.lower() != ".toml" and path.name != RECORD_FILE:
        return latest_history(path) or path
    if not (folder := Campaign(path).folder).is_dir():
        raise InputError(
            f"{path} has no shots to replay, for there is no folder {folder}. Run the campaign "
            f"first, or name a log and add --campaign {path}."
        )
    return folder


def replay_log(
    log: str | Path | pd.DataFrame,
    maximize: str | None = None,
    *,
    minimize: str | None = None,
    knobs: Sequence[str] | None = None,
    context: Sequence[str] = (),
    prior: str | Path | None = None,
    campaign: str | Path | None = None,
    shot: int | None = None,
    seeds: int | None = None,
    shots: int = 30,
    seed: int = 0,
) -> Findings:
    """Replay a table, another optimiser's history, or a campaign, by its folder or its file.

    A `campaign` file, or the folder's own, gives the knobs, goals and prior; otherwise they are
    read off the log. Each other search runs `seeds` times for `shots` shots. `shot` picks the
    recorded decision to explain. `seeds` is 20 by default, or 0 with a `shot`.
    """
    path = None if isinstance(log, pd.DataFrame) else locate(log)
    folder = path if path and path.is_dir() else None
    knobs = [knobs] if isinstance(knobs, str) else knobs
    context = [context] if isinstance(context, str) else context
    if seeds is None:
        seeds = _SEEDS if shot is None else 0
    if maximize and minimize:
        raise InputError("Give --maximize or --minimize, not both. Several goals need --campaign.")
    if shot is not None and not folder:
        source = path or "A table"
        raise InputError(f"{source} holds no decisions to explain. Give the campaign's folder.")
    if seeds < 0 or shots < 1 or seed < 0:
        raise InputError("--seeds and --seed must be 0 or more, and --shots 1 or more.")
    goal = {"maximize": maximize} if maximize else {"minimize": minimize} if minimize else None
    model = None if prior is None else str(prior)
    with kept_notices() as notices:
        own = recorded_file(folder) if folder else None
        stated: Problem | None = read_problem(campaign) if campaign else own
        table = read_log_table(path or log, bool(stated and needs_spectra(stated)))
        if folder:
            _mention_warm_start(folder)
        if stated is None or (not campaign and _other_knobs(stated, knobs, context)):
            problem = problem_of_log(table, goal, knobs, context, model)
        elif _other_knobs(stated, knobs, context):
            raise InputError(
                f"{campaign} names the knobs and context. Leave out --knobs and --context."
            )
        else:
            problem = amended(stated, goal, model, str(campaign or path))
        shots_logged = with_derived_outcomes(shot_log(table, problem))
        del table
        decisions = repeat_decisions(folder, shot) if folder else None
        logger.info("Predicting %s shots in order.", f"{len(shots_logged):,}")
        walk = walk_through(shots_logged, seed)
    archive, searches = Archive(shots_logged, walk.settings), {}
    if seeds and len(archive) > 1 and not problem.goals[0].explore:
        logger.info("Running other searches, with %d seeds each (--seeds).", seeds)
        logs = {name: each.response.log for name, each in walk.predictions.items()}
        searches = compare_searches(archive, logs, shots, range(seed, seed + seeds))
    # Asked its own question, a campaign gives the answer that it gave when it ran.
    as_run = own and problem_tables(problem) == problem_tables(own)
    best = decisions.best if decisions and as_run else None
    return Findings(shots_logged, walk, archive, searches, decisions, best or walk.best, notices)


def _mention_warm_start(folder: Path) -> None:
    with Record(folder) as record:
        earlier = sum(1 for _ in record.entries("earlier"))
    if earlier:
        notice.info(
            "The campaign began with %d earlier shots (warm_start). Its own decisions and best "
            "setting drew on them. The predictions, next settings and other searches here do not.",
            earlier,
        )


def _other_knobs(problem: Problem, knobs: Sequence[str] | None, context: Sequence[str]) -> bool:
    other_context = bool(context) and set(context) != set(problem.context)
    return other_context or (knobs is not None and set(knobs) != set(problem.knobs))
