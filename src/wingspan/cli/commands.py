"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

import wingspan
from wingspan.cli import parameters as p
from wingspan.cli import serving
from wingspan.errors import OptionError
from wingspan.files import is_c_source
from wingspan.launch import place

log = logging.getLogger(__name__)

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"wingspan {wingspan.__version__}")
        raise Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Labelled data in; a validated, deployable model out."""


def _column(text: str) -> Any:
    return Option(metavar="COL", help=text)


@app.command()
def fit(
    context: Context,
    data: p.DataPath,
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL.wing", help="Where to save.")],
    target: Annotated[
        list[str] | None,
        _column("The column to predict: a name, a number from 1, or `last`. Repeatable."),
    ] = None,
    test: Annotated[Path | None, Option(metavar="DATA", help="Also score on this data.")] = None,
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
    group: Annotated[str | None, _column("Never split rows that share this value.")] = None,
    time: Annotated[str | None, _column("Always validate on later rows than trained on.")] = None,
    weight: Annotated[str | None, _column("Weights for training and scoring.")] = None,
    sequence: Annotated[str | None, _column("Tells recordings or series apart.")] = None,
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
        list[str] | None, _column("A forecast will be given this column's future. Repeatable.")
    ] = None,
    drop: Annotated[list[str] | None, _column("Leave this column out. Repeatable.")] = None,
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
        _show(fitted.summary, as_json, display.summary)
    if fitted.summary["interrupted"]:
        raise Exit(130)  # As a shell expects, so that a script does not go on to deploy it.


@app.command()
def predict(
    context: Context,
    model: p.ModelPath,
    data: p.DataPath,
    output: p.TableOutput = None,
    keep: Annotated[
        list[str] | None, _column("Copy this column to the output. Repeatable.")
    ] = None,
    allow_drift: Annotated[
        bool, Option("--allow-drift", help="Predict even far from the training data.")
    ] = False,
    encoding: p.Encoding = None,
    separator: p.Separator = None,
    header: p.Header = None,
    decimal: p.Decimal = None,
    date_order: p.DateOrder = None,
    sheet: p.Sheet = None,
    skip_unreadable: p.Skip = False,
) -> None:
    """Write a prediction for each example."""
    from wingspan.data.table.startup import read_without_pandas

    read_without_pandas(data)
    loaded = _load(model, data, output)
    with p.rereadable(data, output) as path:
        loaded.write_predictions(
            path, output or sys.stdout, keep or (), allow_drift=allow_drift, **_reading(context)
        )
    sys.stdout.flush()


@app.command()
def forecast(
    context: Context,
    model: p.ModelPath,
    history: Annotated[Path, Argument(help="A table with the past of each series.")],
    future: Annotated[
        Path | None, Option(metavar="FILE", help="The known columns, for the periods ahead.")
    ] = None,
    output: p.TableOutput = None,
    encoding: p.Encoding = None,
    separator: p.Separator = None,
    header: p.Header = None,
    decimal: p.Decimal = None,
    date_order: p.DateOrder = None,
    sheet: p.Sheet = None,
) -> None:
    """Forecast every step ahead for each series, with dates and intervals."""
    loaded = _load(model, history, output)
    with ExitStack() as stack:
        paths = (
            each and stack.enter_context(p.rereadable(each, output)) for each in (history, future)
        )
        past, plans = paths
        loaded.write_forecast(past or history, output or sys.stdout, plans, **_reading(context))
    sys.stdout.flush()


@app.command()
def evaluate(
    context: Context,
    model: p.ModelPath,
    data: p.DataPath,
    report: Annotated[
        Path | None, Option(metavar="OUT.html", help="Also write a report of these scores.")
    ] = None,
    by: Annotated[
        list[str] | None, _column("Also score each value or range of this column. Repeatable.")
    ] = None,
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
    """Score a model on labelled data, with 95% intervals."""
    from wingspan.cli import display

    loaded, pairs = _load(model, data, report, "--report"), p.pairs(relabel, "--relabel")
    evaluate = partial(wingspan.report.evaluate, loaded, to=report) if report else loaded.evaluate
    with p.rereadable(data, report) as path:
        scores = evaluate(path, by=by or (), relabel=pairs, **_reading(context))
    _show(scores, as_json, display.scores)


@app.command()
def check(
    context: Context,
    model: p.ModelPath,
    data: p.DataPath,
    encoding: p.Encoding = None,
    separator: p.Separator = None,
    header: p.Header = None,
    decimal: p.Decimal = None,
    date_order: p.DateOrder = None,
    sheet: p.Sheet = None,
    skip_unreadable: p.Skip = False,
    as_json: p.Json = False,
) -> None:
    """Compare new data with the training data, and exit with 1 if it has drifted."""
    from wingspan.cli import display

    loaded = _load(model, data, None)
    with p.rereadable(data) as path:
        result = loaded.check(path, **_reading(context))
    _show(result, as_json, display.drift)
    if result["findings"]:
        raise Exit(1)


@app.command()
def explain(
    context: Context,
    model: p.ModelPath,
    data: p.DataPath,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="OUT", help="A table, or an .html page of drawings."),
    ] = None,
    rows: Annotated[
        str | None, Option(metavar="1-10,25", help="Only these examples, counted from 1.")
    ] = None,
    of: Annotated[
        str | None, Option(metavar="NAME", help="The class, tag or target to explain.")
    ] = None,
    background: Annotated[
        Path | None, Option(metavar="DATA", help="Compare with this data, not typical values.")
    ] = None,
    keep: Annotated[list[str] | None, _column("Copy this column to the table. Repeatable.")] = None,
    encoding: p.Encoding = None,
    separator: p.Separator = None,
    header: p.Header = None,
    decimal: p.Decimal = None,
    date_order: p.DateOrder = None,
    sheet: p.Sheet = None,
    skip_unreadable: p.Skip = False,
) -> None:
    """Say why each example got its prediction, as a table or a page."""
    from wingspan.cli import explaining

    loaded = _load(model, data, output)
    with p.rereadable(data, output) as path:
        explaining.write(loaded, path, output, rows, of, background, keep or (), _reading(context))


@app.command()
def inspect(model: p.ModelPath, as_json: p.Json = False) -> None:
    """Show a model's inputs, scores and origin."""
    from wingspan.cli import display

    _show(wingspan.load(model).inspect(), as_json, display.inspection)


@app.command()
def stream(
    context: Context,
    model: p.ModelPath,
    source: Annotated[
        str, Argument(help="A file, a URL, a camera's number, mic, or - for standard input.")
    ],
    segments: Annotated[
        bool, Option("--segments", help="Print start, end and label for each run of one label.")
    ] = False,
    annotate: Annotated[
        Path | None,
        Option(metavar="OUT.mp4", help="Write a copy of the video with the labels on it."),
    ] = None,
    encoding: p.Encoding = None,
    separator: p.Separator = None,
    header: p.Header = None,
    decimal: p.Decimal = None,
    date_order: p.DateOrder = None,
) -> None:
    """Answer for samples, frames or sound as they arrive, as JSON Lines."""
    from wingspan.cli import live

    loaded = _load(model, Path(source), annotate, "--annotate")
    if segments and loaded.classes is None:
        raise OptionError("--segments needs a model of classes.")
    running = loaded.stream()
    live.show(running, running.follow(source, annotate, **_reading(context)), segments)


@app.command()
def export(
    context: Context,
    model: p.ModelPath,
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="OUT", help="A .onnx file, or a .c file and its header."),
    ],
    streaming: Annotated[
        bool, Option("--streaming", help="One step, with its state as inputs and outputs.")
    ] = False,
    int8: Annotated[bool, Option("--int8", help="In C, store the weights as bytes.")] = False,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Measure on this data what --int8 costs.")
    ] = None,
    relabel: p.Relabel = None,
    encoding: p.Encoding = None,
    separator: p.Separator = None,
    header: p.Header = None,
    decimal: p.Decimal = None,
    date_order: p.DateOrder = None,
    sheet: p.Sheet = None,
) -> None:
    """Write the model with its preprocessing, as ONNX for any runtime or as C99."""
    loaded = _load(model, test, output)
    reading = _reading(context)
    if streaming and (int8 or test or relabel or set(reading.values()) - {None}):
        raise OptionError("--int8 and --test apply only to C, which needs no --streaming.")
    if streaming:
        loaded.export_streaming(output)
        notes = ["Its metadata describes the frames and how to warm it up."]
    else:
        pairs = p.pairs(relabel, "--relabel")
        notes = loaded.export(output, int8=int8, test=test, relabel=pairs, **reading)
    beside = f" and {output.with_suffix('.h')}" if is_c_source(output) else ""
    log.info("\n".join([f"Saved {output}{beside}.", *notes]))


app.command()(serving.serve)


@app.command()
def demo(
    streams: Annotated[
        bool, Option("--stream", help="Train a sensor model and run it live.")
    ] = False,
) -> None:
    """Do the whole job offline, on bundled real data."""
    from wingspan.cli import display
    from wingspan.workflow import demo

    if streams:
        display.stream_demo(demo.stream_demo())
        return

    print(demo.DESCRIPTION, end="\n\n", flush=True)
    model, scores, predictions = demo.demo()
    display.summary({**model.summary, "test": scores})
    print(f"\nThe first predictions of the saved model:\n\n{predictions}")
    print("On your own data: wingspan fit data.csv --target COLUMN -o model.wing")


def _load(
    model: Path, data: Path | None, output: Path | None, option: str = "-o"
) -> "wingspan.Model":
    from wingspan.data.outputs import check_output

    if data and data.suffix == ".wing" != model.suffix:
        raise OptionError(f"The model comes first, and then the data: {data} {model}.")
    if output:
        check_output(output, model, data, option=option)
    return wingspan.load(model)


def _reading(context: Context) -> dict[str, Any]:
    return {name: context.params[name] for name in p.READING if name in context.params}


def _show(
    result: Mapping[str, Any], as_json: bool, as_text: Callable[[Mapping[str, Any]], None]
) -> None:
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        as_text(result)
