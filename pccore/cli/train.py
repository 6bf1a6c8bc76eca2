"""`pccore train`."""

from __future__ import annotations

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pccore as pc
from pccore.cli import options
from pccore.cli.options import chosen, refuse
from pccore.cli.output import Result, column_table, note, tell
from pccore.cli.progress import Bar, progress_bar
from pccore.cli.reading import read_data
from pccore.cli.score import scored

MODELS = "hclt (the default), hmm, rat-spn, mixture, independent, markov, clt or strudel."


def train(
    data: options.Data,
    out: Annotated[Path, Option(metavar="RUN", help="The run folder. An unfinished run in it is resumed.")],
    valid: options.Valid = None,
    model: Annotated[str | None, Option(metavar="NAME", help=MODELS)] = None,
    states: Annotated[int | None, Option(metavar="N", help="Hidden states (hclt, hmm, rat-spn, mixture).")] = None,
    order: Annotated[int | None, Option(metavar="N", help="Earlier columns that each depends on (markov).")] = None,
    tied: Annotated[bool, Option("--tied", help="Share parameters across positions (hmm).")] = False,
    depth: Annotated[int | None, Option(metavar="N", help="Times that the variables are halved (rat-spn).")] = None,
    repetitions: Annotated[int | None, Option(metavar="N", help="Random trees (rat-spn).")] = None,
    init: Annotated[Path | None, Option(metavar="MODEL", help="Train on from this model, in place of --model.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="The most passes over the data, in each round.")] = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Times to prune, grow and train again.")] = None,
    fraction: Annotated[float | None, Option(metavar="F", help="The share of edges that a round prunes.")] = None,
    importance: options.Importance = None,
    optimizer: Annotated[str | None, Option(metavar="NAME", help="stepwise, minibatch, full or anemone.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Rows for each update.")] = None,
    step: Annotated[float | None, Option(metavar="F", help="The first step size, above 0 and at most 1.")] = None,
    pseudocount: Annotated[float | None, Option(metavar="F", help="Smoothing, for each distribution.")] = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="One column, with a weight for each row.")] = None,
    leaf: options.Leaves = None,
    drop: options.Drop = None,
    header: options.Header = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
    precision: options.Precision = "float32",
    seed: options.Seed = None,
    force: Annotated[bool, Option("--force", help="Start the run in RUN again.")] = False,
) -> Result:
    """Learn a circuit from data.

    \b
    Example:
      pccore train datasets/train.csv --out runs/hclt --states 16 --rounds 1 --workers 2
    """
    began, leaves = time.perf_counter(), options.pairs(leaf, "--leaf")
    shape = {"states": states, "order": order, "tied": tied or None, "depth": depth, "repetitions": repetitions}
    if init:
        refuse({"model": model, **shape, "leaf": leaf or None}, "cannot change the model that --init gives. Drop one.")
        if out.resolve() in (init.resolve(), *init.resolve().parents):
            raise pc.InputError(f"Training in {out} would replace the model that --init gives. Choose another --out.")
    if not rounds:
        refuse({"fraction": fraction, "importance": importance}, "applies to pruning rounds. Add --rounds 1.")
    # `fit` records the other options, and checksums of the files. Their folders may change between sittings.
    files = {"data": data, "valid": valid, "init": init, "weights": weights}
    recorded = {name: path and path.name for name, path in files.items()}
    with ExitStack() as stack:
        folder = stack.enter_context(pc.mirrored(out))
        run = pc.RunFolder(folder, {**recorded, **shape, "leaf": leaves, "drop": drop or []}, force)
        run.check()
        options.require_writable(folder)
        run.require_idle()
        stack.enter_context(pc.backend(precision=precision))
        team = stack.enter_context(pc.start_workers(workers, threads=threads, address=address, device=device))
        recipe = pc.Recipe(
            **chosen(model=model, optimizer=optimizer, start=init and pc.load(init)),
            shape=chosen(**shape),
            tuning=chosen(batch_size=batch_size, step=step, pseudocount=pseudocount),
            schedule=chosen(epochs=epochs, rounds=rounds, fraction=fraction, importance=importance, seed=seed),
        )
        run.options["model"] = None if init else recipe.model
        run.check()
        rows = read_data(data, recipe.columns, leaves=leaves, drop=drop or (), header=header)
        held = None if valid is None else read_data(valid, rows.columns, drop=drop or (), header=header)
        row_weights = None if weights is None else pc.read_weights(weights, len(rows))
        columns = pc.describe_columns(rows.columns)
        tell(*column_table(columns))
        with progress_bar("Learning the structure"):
            circuit = recipe.circuit(rows)
        settings = {"weights": row_weights, "workers": team, **recipe.training(circuit, rows)}
        circuit = _fit(circuit, rows, held, run, **settings)
        train_score = scored(circuit, rows, team, row_weights, device=device)
        valid_score = None if held is None else scored(circuit, held, team, device=device)
        epochs_run = len(run.read_history())
    return Result(
        {
            "model": run.options["model"],
            "rows": len(rows),
            **pc.sizes(circuit),
            "epochs": epochs_run,
            "resumed_from_step": run.resumed_from_step,
            "train_log_likelihood": train_score.log_likelihood,
            "valid_log_likelihood": None if valid_score is None else valid_score.log_likelihood,
            "seconds": round(time.perf_counter() - began, 2),
            "out": pc.url_of(out) or out,
            "columns": columns,
        }
    )


def show_epoch(bar: Bar, report: pc.Report) -> None:
    valid = "" if report.valid_log_likelihood is None else f", valid {report.valid_log_likelihood:.2f}"
    figures = f"{report.edges:,} edges, train {report.train_log_likelihood:.2f}{valid}"
    bar.title = f"Training (epoch {report.epoch}, {figures})"


def _fit(
    circuit: pc.Circuit, rows: pc.Dataset, held: pc.Dataset | None, run: pc.RunFolder, **settings: Any
) -> pc.Circuit:
    history = pc.History()
    try:
        with progress_bar("Training") as bar:
            callbacks = history, lambda report: show_epoch(bar, report)
            circuit = pc.fit(circuit, rows, held, run=run, progress=bar, callbacks=callbacks, **settings)
    except KeyboardInterrupt:
        if run.checkpoint.exists():
            tell("To go on from the checkpoint, repeat the command without --force.")
        raise
    if not history:
        note("The run had finished already, so nothing was trained. To start it again, add --force.")
    return circuit
