"""Results as text for people."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from wingspan.errors import counted
from wingspan.launch import place
from wingspan.model import wording
from wingspan.model.wording import figure

Result = Mapping[str, Any]

_MOST_ENTRIES = 12  # Of a printed leaderboard.
_DOUBT = (
    "These scores are doubtful: some columns seem to give the target away. See the leak finding."
)
_MOST_INPUTS = 20  # In a printed table of importances.
_MOST_CLASSES = 12  # In a printed confusion matrix.


@contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None] | None]:
    if not sys.stderr.isatty() or place().rank:
        yield None
        return
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda share, step: bar.update(task, completed=share, description=step)


def summary(result: Result) -> None:
    leaderboard, mark = result["leaderboard"], _mark(result)
    rows = [
        [
            entry["model"],
            figure(entry["score"]),
            _range(*entry["interval"]),
            str(entry["folds"]),
            f"{entry['seconds']:.1f}",
        ]
        for entry in leaderboard[:_MOST_ENTRIES]
    ]
    if more := len(leaderboard) - len(rows):
        rows.append([f"({more} more)", "", "", "", ""])
    rows.append([result["baseline_rule"], figure(result["baseline"]), "", "", ""])
    _table(["model", result["metric"] + mark, "95% interval", "folds", "seconds"], rows)
    _line("\n" + "\n".join(_choice(result)))
    _metrics(result)
    if words := wording.importance_words(result):
        _line(f"\n{words}")
    if "test" in result:
        _line("")
        _test_scores(result["test"])
    _verdict(result)


def _choice(result: Result) -> Iterator[str]:
    for name, reason in result.get("failures", {}).items():
        yield f"Failed: {name}. {reason}"
    when = " when the search was interrupted" if result.get("interrupted") else ""
    yield f"Chosen{when}: {result['model']}, for {result['task']}, on {result['rows']:,} rows."
    if len(members := result.get("members", {})) > 1:
        total, heaviest = sum(members.values()) or 1, sorted(members, key=members.get, reverse=True)
        yield f"It blends {'; '.join(f'{members[n] / total:.0%} {n}' for n in heaviest)}."
    if words := wording.close_call_words(result):
        yield words
    if limits := result.get("limits"):
        yield wording.limits_words(limits)
    if simpler := result.get("simpler"):
        yield f"A simpler model is as good within noise: {simpler}. --simplest picks it."
    folds = result["split"]["folds"]
    is_corrected = figure(result["score"]) != figure(result["leaderboard"][0]["score"])
    how = ", corrected for the luck of being picked from many" if is_corrected else ""
    yield f"Its scores on {counted(folds, 'held-out fold')}{how}:"


def scores(result: Result) -> None:
    if every := result.get("all_steps"):
        _line(f"Scores of all steps together, on {counted(every['rows'], 'value')}:")
        _metrics(every)
        _line(f"\nWhat `predict` gives is step {result['step']:,}.")
    _test_scores(result)
    for column, segments in groupby(result.get("segments", ()), lambda each: each["column"]):
        _segments(column, list(segments), result["metric"])
    if "segments" in result:
        _line("\n" + wording.worst_words(result["segments"], result))
    _verdict(result)


def drift(result: Result) -> None:
    rows, findings = counted(result["rows"], "row"), result["findings"]
    if not findings:
        _line(f"No drift was found in {rows}.")
        return
    count = counted(len(findings), "input")
    _line(f"Drift was found in {count}, over {rows}. The model relies most on the first.\n")
    for number, finding in enumerate(findings, 1):
        _line(f"{number}. {finding['message']}")


def _test_scores(result: Result) -> None:
    _line(f"Scores on {counted(result['rows'], 'test row')}:")
    _metrics(result)


def _verdict(result: Result) -> None:
    _line("\n" + "\n".join([wording.verdict(result), *wording.account(result)]))
    if _mark(result):
        _line(f"\n{_DOUBT}")


def _segments(column: str, segments: Sequence[Result], metric: str) -> None:
    rows = []
    for each in segments:
        cells = ["undefined", "", ""]
        if m := each["metrics"].get(metric):
            cells = [figure(m["value"]), _range(m["low"], m["high"]), figure(m["baseline"])]
        rows.append(
            [each["value"], f"{each['rows']:,}", *cells, "worse" if each["is_worse"] else ""]
        )
    _table([column, "rows", metric, "95% interval", "baseline", ""], rows)


def _mark(result: Result) -> str:
    return " (doubtful)" if result.get("doubtful") else ""


def inspection(result: Result) -> None:
    _table(["input", "use"], result["inputs"].items(), justify="left")
    if shares := [*result.get("importance", {}).items()][:_MOST_INPUTS]:
        rows = [[name, f"{share:.2f}"] for name, share in shares]
        _table(["input", "importance (the strongest has 1)"], rows)
    if result["classes"]:
        _line(f"\nClasses: {', '.join(result['classes'])}")
    summary(result)
    for finding in result["findings"]:
        _line(f"\n{finding['code']}: {finding['message']}")
    for name, licence in result["pretrained"].items():
        _line(f"\nIt holds pretrained weights: {name} (licence: {licence or 'not recorded'}).")
    versions = ", ".join(f"{name} {number}" for name, number in result["versions"].items())
    _line(f"\nSplit {result['split']['rule']}, with seed {result['options'].get('seed')}.")
    _line(f"Format version {result['format_version']}; made with {versions}.")


def _metrics(result: Result) -> None:
    rows = [
        [name, figure(m["value"]), _range(m["low"], m["high"]), figure(m["baseline"])]
        for name, m in result["metrics"].items()
    ]
    header = ["metric", "score" + _mark(result), "95% interval", result["baseline_rule"]]
    for rule in wording.RULE_WORDS:  # A forecast is set beside each naive one.
        if rule not in header and wording.rule_key(rule) in result["metrics"].get("mae", ()):
            header.append(rule)
            for row, m in zip(rows, result["metrics"].values(), strict=True):
                row.append(figure(m[wording.rule_key(rule)]))
    _table(header, rows)
    if held := result.get("interval_coverage"):
        share = wording.percent(held["value"])
        _line(f"\nIts {100 * held['wanted']:g}% intervals held {share} of the true values.")
    if events := result.get("events"):
        names, values = zip(*wording.event_figures(events), strict=True)
        _table(names, [values])
    matrix = result.get("confusion")
    if not matrix or len(matrix["classes"]) > _MOST_CLASSES:
        return
    ranges = len(matrix["classes"]) <= 3
    rows = [
        [
            label,
            *(
                f"{n:,.0f}" + (f" ({a:,} to {b:,})" if ranges else "")
                for n, a, b in zip(*row, strict=False)
            ),
        ]
        for label, *row in zip(
            *(matrix[k] for k in ("classes", "counts", "low", "high")), strict=False
        )
    ]
    _table(["true \\ predicted", *matrix["classes"]], rows)


def _range(low: float, high: float) -> str:
    return f"{figure(low)} to {figure(high)}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], justify: Any = "right") -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, name in enumerate(header):
        table.add_column(_printable(name), justify=justify if i else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    print()
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def _line(text: str) -> None:
    print(_printable(text))


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def stream_demo(story: Result) -> None:
    summary(story["summary"])
    _line("\nA new recording, streamed one sample at a time:")
    rows = [[s["label"], f"{s['start']:.2f}", f"{s['end']:.2f}"] for s in story["segments"]]
    _table(["state", "from, s", "to, s"], rows)
    step, window = story["step"] * 1e6, story["window"] * 1e6
    _line(
        f"\nThe live answers were right for {story['accuracy']:.1%} of samples, and differed from "
        f"`predict` by at most {story['difference']:.1g}.\n"
        f"An answer took {step:,.0f} microseconds. Recomputing its window in PyTorch takes "
        f"{window:,.0f}: a speed-up of {window / step:.0f}x."
    )
