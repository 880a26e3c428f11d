"""The `fit` command."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Context, Exit, Option

import wingspan
from wingspan.cli import parameters as p
from wingspan.launch import place


def fit(
    context: Context,
    data: p.DataPath,
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL.wing", help="Where to save.")],
    target: Annotated[
        list[str] | None,
        p.column("The column to predict: a name, a number from 1, or `last`. Repeatable."),
    ] = None,
    test: Annotated[Path | None, Option(metavar="DATA", help="Also score on this data.")] = None,
    labels: p.Labels = None,
    unlabelled: Annotated[
        str | None,
        Option(metavar="CLASS|ignore", help="What the time between labels counts as."),
    ] = None,
    model: Annotated[
        str,
        Option(
            metavar="NAME", help="auto, or a learner such as logistic, trees, cnn, tcn, timm:NAME."
        ),
    ] = "auto",
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="The time to spend; 60 for tables, else 300.")
    ] = None,
    task: Annotated[
        str | None,
        Option(metavar="classification|regression|multilabel", help="Inferred by default."),
    ] = None,
    kind: Annotated[
        str | None,
        Option(metavar="table|image|volume|series|video|audio", help="Inferred by default."),
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="What to fit for; log_loss or rmse by default.")
    ] = None,
    split: Annotated[
        str,
        Option(
            metavar="auto|random",
            help="auto splits by time, order or group where a random split would flatter.",
        ),
    ] = "auto",
    coverage: Annotated[
        float | None,
        Option(metavar="SHARE", help="What prediction intervals hold; 0.9 by default."),
    ] = None,
    group: Annotated[str | None, p.column("Never split rows that share this value.")] = None,
    time: Annotated[str | None, p.column("Always validate on later rows than trained on.")] = None,
    weight: Annotated[str | None, p.column("Weights for training and scoring.")] = None,
    sequence: Annotated[str | None, p.column("Tells recordings or series apart.")] = None,
    window: Annotated[
        int | None,
        Option(
            metavar="N",
            help="How many samples or frames (for sound, milliseconds) an answer looks back on.",
        ),
    ] = None,
    horizon: Annotated[
        int | None, Option(metavar="N", help="Forecast the target this many periods ahead.")
    ] = None,
    known: Annotated[
        list[str] | None, p.column("A forecast will be given this column's future. Repeatable.")
    ] = None,
    drop: Annotated[list[str] | None, p.column("Leave this column out. Repeatable.")] = None,
    types: Annotated[
        list[str] | None,
        Option(
            "--type", metavar="COL=TYPE", help="Read as number, category, date or text. Repeatable."
        ),
    ] = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The positive class; the rarer by default.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A setting of the named learner. Repeatable."),
    ] = None,
    cost: Annotated[
        list[str] | None,
        Option(metavar="TRUE:PREDICTED=N", help="What a mistake costs; 1 by default. Repeatable."),
    ] = None,
    threshold: Annotated[
        str | None,
        Option(metavar="P|auto", help="Predict the positive class above this probability."),
    ] = None,
    size: Annotated[
        int | None, Option(metavar="N", help="The longest side that images are scaled to.")
    ] = None,
    pretrained: Annotated[
        bool,
        Option("--pretrained/--no-pretrained", help="Whether to fetch and use pretrained weights."),
    ] = True,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="The encoder for text: a hub model or a folder.")
    ] = None,
    device: Annotated[
        str, Option(metavar="D", help="Where networks train: auto, cpu, cuda.")
    ] = "auto",
    seed: Annotated[int, Option(metavar="N", help="The seed of splits and learners.")] = 0,
    jobs: Annotated[int | None, Option(metavar="N", help="Cores to use; all by default.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread the work over this Dask cluster.")
    ] = None,
    simplest: Annotated[
        bool, Option("--simplest", help="Keep the simplest model that is as good within noise.")
    ] = False,
    max_size: Annotated[
        str | None, Option(metavar="200kB", help="The most that the saved model may take.")
    ] = None,
    max_latency: Annotated[
        str | None, Option(metavar="1ms", help="The longest that one answer may take, on one core.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with a run that was killed or interrupted.")
    ] = False,
    report: Annotated[
        bool, Option("--report/--no-report", help="Whether to write MODEL.html.")
    ] = True,
    relabel: p.Relabel = None,
    encoding: p.Encoding = None,
    separator: p.Separator = None,
    header: p.Header = None,
    decimal: p.Decimal = None,
    date_order: p.DateOrder = None,
    sheet: p.Sheet = None,
    skip_unreadable: p.Skip = False,
    as_json: p.Json = False,
) -> None:
    """Try candidates on labelled data, and save the best with a report."""
    started = monotonic()
    from wingspan.cli import display

    own = ("data", "types", "settings", "as_json")
    options = {name: value for name, value in context.params.items() if name not in own}
    options["type"], options["relabel"] = p.pairs(types, "--type"), p.pairs(relabel, "--relabel")
    for name, items in [("set", settings), ("cost", cost)]:
        options[name] = {key: p.setting(text) for key, text in p.pairs(items, f"--{name}").items()}
    options["threshold"] = threshold and p.setting(threshold)
    with display.progress_bar() as progress, p.rereadable(data, output) as path:
        fitted = wingspan.fit(path, progress=progress, started=started, **options)
    if place().rank:
        return
    with redirect_stdout(sys.stderr if str(output) == "/dev/stdout" else sys.stdout):
        p.show(fitted.summary, as_json, display.summary)
    if fitted.summary["interrupted"]:
        raise Exit(130)  # As a shell expects, so that a script does not go on to deploy it.
