"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import logging
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

import wingspan
from wingspan.cli import fitting, serving
from wingspan.cli import parameters as p
from wingspan.errors import OptionError
from wingspan.files import is_c_source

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


app.command()(fitting.fit)


@app.command()
def predict(
    context: Context,
    model: p.ModelPath,
    data: p.DataPath,
    output: p.TableOutput = None,
    keep: Annotated[
        list[str] | None, p.column("Copy this column to the output. Repeatable.")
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
        list[str] | None, p.column("Also score each value or range of this column. Repeatable.")
    ] = None,
    labels: p.Labels = None,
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
        scores = evaluate(path, labels=labels, by=by or (), relabel=pairs, **_reading(context))
    p.show(scores, as_json, display.scores)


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
    p.show(result, as_json, display.drift)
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
    keep: Annotated[
        list[str] | None, p.column("Copy this column to the table. Repeatable.")
    ] = None,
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

    p.show(wingspan.load(model).inspect(), as_json, display.inspection)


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
