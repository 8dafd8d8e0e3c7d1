"""The HTML reports on a model: how well it predicts, and what it says about the physics."""

from os import PathLike
from pathlib import Path
from typing import Any

from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.evaluation import Evaluation
from surrogate.examples import Table, table_names, tables_of
from surrogate.figures import report
from surrogate.figures.page import Section, check_page_name, write_page
from surrogate.studies.ceiling import noise_ceiling
from surrogate.studies.scans import Scan, check_names

DATASETS = Path(__file__).parents[1] / "datasets"
_BASELINE_NOTE = (
    "All learn from the same rows. The direct MLP takes the same features, and is the best of four "
    "on the calibration rows; trimmed, it is set to zero once it nears the floor. So is the "
    "model with no cutoff branch."
)
_CEILING_NOTE = (
    "The ceiling comes from settings that were run with several seeds: no model can predict the "
    "scatter between them."
)


def stored_runs(ensemble: Ensemble) -> list[Path]:
    """The project's own PIC runs, which can test an untuned model of the standard problem."""
    paths = [DATASETS / name for name in ("core.parquet", "wide.parquet")]
    if not ensemble.is_standard or ensemble.is_fine_tuned or not paths[0].is_file():
        raise InputError("Name a table to test the model on: loopctl evaluate TABLE --model MODEL.")
    return [path for path in paths if path.is_file()]


def evaluate_model(
    ensemble: Ensemble,
    tables: Table,
    page: str | PathLike[str] | None = None,
    *,
    studies: bool = False,
    progress: Any = None,
) -> dict[str, Any]:
    """A model's figures on each table's test rows, and optionally their report.

    The report's plots are of the first table. With `studies`, ablations and baselines are trained
    on the split of the tables, and a model of the standard problem is set beside kinetic runs.
    """
    if page is not None:
        check_page_name(Path(page))
    evaluations = [Evaluation(ensemble, table) for table in tables_of(tables)]
    first = evaluations[0]
    names = table_names([each.table for each in evaluations])
    by_table = {name: each.figures() for name, each in zip(names, evaluations, strict=True)}
    result: dict[str, Any] = by_table[names[0]] | {
        "model_hash": ensemble.hash,
        "tables": by_table,
    }
    result["coverage"] = first.coverage_table().to_dict("records")
    result["ceiling"] = noise_ceiling(first)
    if studies:
        from surrogate.studies.baselines import compare_baselines

        result["baselines"] = compare_baselines(first, tables, progress=progress)
    if page is None:
        return result

    columns = {f"{name} ({figures['rows']} rows)": figures for name, figures in by_table.items()}
    notes = []
    if result["ceiling"]:
        columns[f"Ceiling for {names[0]}"] = result["ceiling"]
        notes.append(_CEILING_NOTE)
    if first.seen_rows:
        notes.append(
            f"The model was trained on {first.seen_rows} of these rows, which flatters it."
        )
    sections = [
        report.model_section(ensemble),
        Section("Test figures", [report.figure_table(columns), *notes]),
        *report.accuracy_sections(first),
    ]
    physics = report.physics_sections(ensemble)
    if studies:
        compared = report.figure_table(result["baselines"])
        sections.append(Section("Ablations and baselines", [_BASELINE_NOTE, compared]))
    if studies and physics:
        from loopctl.kinetics import kinetic_sections

        physics += kinetic_sections(ensemble)
    write_page(Path(page), "How well the model predicts", sections + physics)
    return result


def write_map(
    ensemble: Ensemble, grid: Scan, page: str | PathLike[str], output: str | None = None
) -> Path:
    """Write the report of a scan and, for a model of the standard problem, its physics maps."""
    check_page_name(Path(page))
    output = output or ensemble.outputs[0]
    check_names([output], ensemble.outputs, "output")
    sections = [report.model_section(ensemble), report.scan_section(ensemble, grid, output)]
    return write_page(
        Path(page), "What the model predicts", sections + report.physics_sections(ensemble)
    )
