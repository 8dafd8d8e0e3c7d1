"""The commands that make and use an ensemble: train, predict, evaluate and map."""

import math
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopctl.cli.app import app
from loopctl.cli.output import JsonFlag, emit, progress_bars, split_names, split_setting
from surrogate.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

ModelOption = Annotated[
    Path | None, typer.Option("--model", "-m", help="A model's folder. Default: the shipped model.")
]
_FIGURE_LABELS = {
    "r2": "R2 {:.4f}",
    "r2_log": "R2 of the log {:.4f}",
    "median_relative_error": "median error {:.1%}",
    "median_r2_log": "median R2 of the log {:.4f}",
    "median_wasserstein_mev": "median Wasserstein distance {:.3g} MeV",
    "coverage_95": "the 95% interval holds {:.1%}",
}


class Effort(StrEnum):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"


def _figure_lines(title: str, figures: Mapping[str, Any]) -> list[str]:
    lines = [f"{title} ({figures['rows']} rows):"]
    spectrum = {"spectrum": figures["spectrum"]} if "spectrum" in figures else {}
    for name, own in (figures["outcomes"] | spectrum).items():
        known = [key for key in _FIGURE_LABELS if math.isfinite(own.get(key, math.nan))]
        said = [_FIGURE_LABELS[key].format(own[key]) for key in known]
        lines.append(f"  {name}: {', '.join(said) or 'too few different values to judge by'}")
        if count := own.get("tenfold_errors"):
            lines.append(f"    rows off tenfold or more, as dead shots would be: {count}")
    if "rejected_share" in figures:
        lines.append(f"  the gate rejects {figures['rejected_share']:.1%}")
    return lines


def _other_columns(table: "pd.DataFrame", written: list[str]) -> "pd.DataFrame":
    """A table's identifiers and the like: the plain columns that answer to no `written` name."""
    from surrogate.tables import has_column
    from surrogate.tables.cells import holds_arrays

    plain = [table[[header]] for header in table if not holds_arrays(table[header])]
    free = [each for each in plain if not any(has_column(each, name) for name in written)]
    other = table[[each.columns[0] for each in free]]
    # Parquet has no column of mixed types.
    return other.astype({header: "string" for header in other if other[header].dtype == object})


def _model_path(name: Path | None) -> Path | None:
    return None if name == Path("shipped") and not name.exists() else name


@app.command(rich_help_panel="Ensembles")
def train(
    tables: Annotated[list[Path], typer.Argument(help="Tables of runs or shots.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for the model.")],
    inputs: Annotated[str | None, typer.Option(help="Input columns: A,B.")] = None,
    outputs: Annotated[str | None, typer.Option(help="Outcome columns: Y,Z.")] = None,
    spectra: Annotated[bool, typer.Option(help="Learn the spectra, if there are any.")] = True,
    effort: Annotated[
        Effort | None, typer.Option(help="How long to train. Default: normal.")
    ] = None,
    extend: Annotated[
        Path | None, typer.Option(help="Add the runs to this model's own ('shipped' or a folder).")
    ] = None,
    fine_tune: Annotated[
        Path | None, typer.Option(help="Correct this model to the table ('shipped' or a folder).")
    ] = None,
    rejected_share: Annotated[
        float | None,
        typer.Option(
            help="The most the gate rejects in its domain. Default: 0.05, or the model's."
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="A torch device, such as cpu or cuda.")] = "cpu",
    seed: int = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train an ensemble on tables of runs or shots, or extend or fine-tune one."""
    from surrogate import training, transfer
    from surrogate.ensemble import Ensemble
    from surrogate.storage import check_destination

    check_destination(out)
    if (extend and fine_tune) or ((extend or fine_tune) and (inputs or outputs)):
        raise InputError(
            "Give only one of --extend, --fine-tune and --inputs/--outputs: "
            "an existing model brings its own columns."
        )
    if fine_tune and (effort or rejected_share is not None):
        raise InputError(
            "Fine-tuning trains no network and keeps the gate. "
            "Leave out --effort and --rejected-share."
        )
    options: dict[str, Any] = {"effort": (effort or Effort.NORMAL).value, "device": device}
    if rejected_share is not None:
        options["rejected_share"] = rejected_share
    with progress_bars() as report:
        if fine_tune:
            base = Ensemble.load(_model_path(fine_tune))
            ensemble = transfer.fine_tune(base, tables, seed, spectra=spectra)
        elif extend:
            base = Ensemble.load(_model_path(extend))
            ensemble = training.extend(
                base, tables, seed, progress=report, spectra=spectra, **options
            )
        else:
            columns = split_names(inputs), split_names(outputs)
            ensemble = training.train(tables, *columns, spectra, seed, progress=report, **options)
    ensemble.save(out)
    lines = [f"Saved {out}: {', '.join(ensemble.inputs)} -> {', '.join(ensemble.outputs)}"]
    for title, figures in ensemble.card.test_figures.items():
        lines += _figure_lines(f"Held out, {title}", figures)
    result = {"model": str(out), "has_spectrum": ensemble.has_spectrum}
    emit(result | ensemble.card.model_dump(), as_json, "\n".join(lines + ensemble.notes))


@app.command(rich_help_panel="Ensembles")
def predict(
    cases: Annotated[Path, typer.Argument(help="A table with a column for each input.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The table to write.")],
    model: ModelOption = None,
    level: Annotated[float, typer.Option(help="The share of new runs an interval holds.")] = 0.95,
    spectra: Annotated[bool, typer.Option(help="Add spectra (.parquet, .h5, .jsonl).")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Predict outcomes with intervals, and say where the model is out of its depth."""
    from surrogate.ensemble import Ensemble
    from surrogate.tables import check_writable, read_table, write_table

    check_writable(out)
    if out.exists() and cases.exists() and out.samefile(cases):
        raise InputError(f"{out} is the table of cases, and would be lost. Choose another name.")
    ensemble = Ensemble.load(_model_path(model))
    table = read_table(cases, spectrum_files=False)
    predicted = ensemble.predict(table, level, spectra)
    write_table(predicted.join(_other_columns(table, list(predicted))), out)
    blame = predicted.get("gate_blame", predicted["blame"])
    rejected = blame[blame != ""].value_counts().to_dict()
    lines = [f"Wrote {len(predicted)} predictions to {out}."]
    if rejected:
        blamed = ", ".join(f"{name} ({count})" for name, count in rejected.items())
        lines.append(
            f"{sum(rejected.values())} lie outside what the model knows. To blame: {blamed}."
        )
    lines += ensemble.notes
    result = {
        "notes": ensemble.notes,
        "rows": len(predicted),
        "rejected": sum(rejected.values()),
        "out": str(out),
        "model_hash": ensemble.hash,
    }
    emit(result, as_json, "\n".join(lines))


@app.command(rich_help_panel="Ensembles")
def evaluate(
    tables: Annotated[
        list[Path] | None, typer.Argument(help="Tables to test on. Default: the stored PIC runs.")
    ] = None,
    model: ModelOption = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="An HTML report to write.")
    ] = None,
    studies: Annotated[
        bool, typer.Option(help="Add ablations, baselines and kinetic runs (a few minutes).")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Judge a model on the test rows of tables, or on all their rows if they mark none."""
    from loopctl.model_report import evaluate_model, stored_runs
    from surrogate.ensemble import Ensemble

    ensemble = Ensemble.load(_model_path(model))
    with progress_bars() as report:
        result = evaluate_model(
            ensemble, tables or stored_runs(ensemble), out, studies=studies, progress=report
        )
    lines = [line for each in result["tables"].items() for line in _figure_lines(*each)]
    for name, figures in result.get("baselines", {}).items():
        lines += _figure_lines(name, {"rows": result["rows"], "outcomes": {}} | figures)
    lines += ensemble.notes if ensemble.is_fine_tuned else []
    lines.append(f"Report: {out}" if out else "For the report with figures, add -o report.html.")
    emit(result | {"report": out and str(out)}, as_json, "\n".join(lines))


@app.command("map", rich_help_panel="Ensembles")
def map_model(
    model: ModelOption = None,
    out: Annotated[
        Path, typer.Option("--out", "-o", help="An HTML report, or a table of every point.")
    ] = Path("map.html"),
    vary: Annotated[str | None, typer.Option(help="Inputs to vary: A,B. Default: all.")] = None,
    fix: Annotated[list[str] | None, typer.Option(help="Inputs to hold: A=1,B=2.")] = None,
    points: Annotated[int, typer.Option(min=2, help="About how many grid points.")] = 100_000,
    output: Annotated[str | None, typer.Option(help="The outcome to map. Default: first.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Scan a model's domain, greying out what the gate rejects."""
    from loopctl.model_report import write_map
    from surrogate.ensemble import Ensemble
    from surrogate.examples import as_frame
    from surrogate.studies.scans import above_every_run, check_names, scan
    from surrogate.tables import check_writable, write_table

    is_page = out.suffix.lower() in (".html", ".htm")
    if not is_page:
        check_writable(out)
    ensemble = Ensemble.load(_model_path(model))
    output = output or ensemble.outputs[0]
    check_names([output], ensemble.outputs, "output")
    grid = scan(ensemble, split_names(vary), split_setting("--fix", ",".join(fix or [])), points)
    if is_page:
        write_map(ensemble, grid, out, output)
    else:
        write_table(grid.frame(), out)
    best, share = grid.best(output), float(grid.admitted.mean())
    lines = [f"Wrote {out}: {grid.admitted.size} points, of which the gate admits {share:.0%}."]
    if best:
        lines.append(f"Best for {output}: " + ", ".join(f"{k} = {v:.4g}" for k, v in best.items()))
        highest = as_frame(best)
        highest.attrs["source"] = f"The setting of highest {output}"
        low, high = ensemble.predict(highest).iloc[0][[f"{output}_lo", f"{output}_hi"]]
        lines.append(f"A run there gives {low:.4g} to {high:.4g}, 95% of the time.")
    notes = (above_every_run(ensemble, output, best[output]) if best else []) + ensemble.notes
    result = {"out": str(out), "points": grid.admitted.size, "admitted_share": share, "best": best}
    emit(result | {"notes": notes}, as_json, "\n".join(lines + notes))
