"""Structure that a random split ignores: repeated identifiers, and rows in time order."""

import re
from collections.abc import Sequence

import numpy as np

from wingspan.arrays import Floats, Index, Labels
from wingspan.evaluation.dependence import dense
from wingspan.evaluation.findings import Finding, finding, options
from wingspan.evaluation.variables import Variable, neighbours, ranks, standardised
from wingspan.tasks import Task

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_KEY = r"(id|uuid|guid|key|no|nr|num|number|code|name)"
_PERSON = re.compile(
    r"(patient|subject|subj|participant|person|individual|user|customer|client|student|speaker"
    rf"|writer|author|player|animal|donor|visitor) ?{_KEY}?|mrn|[psu]id"
)
_THING = re.compile(
    r"(.* )?(id|uuid|guid)|(member|account|household|specimen|session|device|machine|unit|batch"
    rf"|group|source|video|recording) ?{_KEY}?"
)
_CATEGORY = re.compile(
    r"(.* )?(category|cat|type|class|label|status|level|grade|country|state|region|province|county"
    r"|city|district|neighbou?rhood|zip|zipcode|postcode|occupation|job|industry|language|genre"
    rf"|brand|colou?r|gender|age|year|month|week|weekday|day|hour)( {_KEY})?"
)
_CLOCK = re.compile(
    r"(.* )?(time|timestamp|datetime|date|epoch|ts|year|week|day|period|step|\w+ed at)( m?s)?"
)
_BIRTH = re.compile(r"birth|born|\bdob\b")

_MOST_CELLS = 3_000_000  # Of the columns that are tried as identifiers.
_SURE = 4  # Standard errors. A normal variable exceeds it 3 times in 100,000.


def find_identifier(
    columns: Sequence[Variable],
    inputs: Sequence[Variable],
    task: Task,
    y: Labels,
    copies: Index | None,
) -> Variable | None:
    """The column that most plainly names the person or thing behind several rows.

    Rows of an ordinary category have similar targets too. So a column needs either the name of an
    identifier, or many values whose rows are much alike in the other inputs as well.
    """
    candidates = [column for column in columns if _may_identify(column)]
    candidates.sort(key=lambda column: not _is_named(column))
    best, scores = None, (False, 0.0)
    for column in candidates[: min(30, 1 + _MOST_CELLS // len(y))]:
        others = [other for other in inputs[:: 1 + len(inputs) // 60] if other is not column]
        score = _resemblance(column, others, task, y, copies, has_inputs=bool(inputs))
        if score and (_is_named(column), score) > scores:
            best, scores = column, (_is_named(column), score)
    return best


def groups_of(identifier: Variable) -> Index:
    """A row without an identifier is its own group."""
    values = identifier.at(slice(None))
    return np.where(np.isnan(values), len(values) + np.arange(len(values)), dense(values))


def groups(identifier: Variable | None) -> list[Finding]:
    if identifier is None:
        return []
    values = identifier.at(slice(None))
    values = values[~np.isnan(values)]
    message = (
        f"{identifier.name!r} looks like an identifier: {len(values):,} rows share its "
        f"{len(np.unique(values)):,} values. The split puts related rows on both sides, so "
        f"the score is too good for new ones. Pass {options('--group', [identifier.name])}."
    )
    return [finding("groups", [identifier.name], message)]


def time_order(columns: Sequence[Variable], has_groups: bool) -> list[Finding]:
    """A date that the rows follow, or a number that does so and is named like a time."""
    clocks = [column for column in columns if _orders_rows(column, has_groups)]
    if not clocks:
        return []
    name = max(clocks, key=lambda c: (c.type == "date", len(np.unique(c.values)))).name
    message = (
        f"The rows are in the order of {name!r} but are split at random, so the model learns from "
        "rows later than those it is scored on. If it is to predict the future, pass "
        f"{options('--time', [name])}."
    )
    return [finding("time", [name], message)]


def _words(name: str) -> str:
    """
    >>> _words("PatientID"), _words("time_s")
    ('patient id', 'time s')
    """
    return " ".join(_WORD.findall(name)).lower()


def _is_named(column: Variable) -> bool:
    words = _words(column.name)
    return bool(_PERSON.fullmatch(words) or _THING.fullmatch(words))


def _may_identify(column: Variable) -> bool:
    if column.type not in ("number", "category") or _CATEGORY.fullmatch(_words(column.name)):
        return False
    some = column.values[:: 1 + len(column.values) // 500]
    return not (some % 1 > 0).any() and (_is_named(column) or len(np.unique(some)) >= 15)


def _resemblance(
    column: Variable,
    others: Sequence[Variable],
    task: Task,
    y: Labels,
    copies: Index | None,
    has_inputs: bool,
) -> float:
    """How alike rows with one value are, as a correlation; 0 if too little for an identifier."""
    values, is_named = column.at(slice(None)), _is_named(column)
    a, b = neighbours(values)
    same = values[a] == values[b]
    levels = int(np.sum(~same)) + 1
    # A handful of values under such a name as `plan_id` or `device` is an ordinary category.
    may_be_few = _PERSON.fullmatch(_words(column.name)) or (is_named and not has_inputs)
    if levels < (5 if may_be_few else 15) or same.sum() < (0.1 if is_named else 0.45) * len(y):
        return 0
    if is_named and not has_inputs:  # Beside images or clips, such a column has no other use.
        return 1
    within = same if is_named or copies is None else same & (copies[a] != copies[b])
    if within.sum() < _SURE**2:
        return 0
    rows = _some(a[within], b[within], 2000)
    target = _correlation(ranks(task.as_numbers(y[rows], 20)), len(rows))
    if len(others) < 2 or (target < 0.1 and not is_named):
        return target if target >= (0.1 if is_named else np.inf if has_inputs else 0.5) else 0
    rows = _some(a[within], b[within], 2000 if is_named else 150)
    # Rows are alike where a measurement is equal, but just as much where it is nearly equal.
    is_measure = column.type == "number" and not is_named
    beside = _some(a[~same], b[~same], 150) if is_measure else rows[:0]
    inputs = _correlation(_input_scores(others, np.append(rows, beside), task.strata(y)), len(rows))
    if is_named:
        return max(target, inputs) if max(target, inputs) >= 0.1 else 0
    return inputs if inputs >= 0.4 else 0


def _some(a: Index, b: Index, most: int) -> Index:
    """The first rows of up to `most` pairs, and then their second rows."""
    step = 1 + len(a) // most
    return np.append(a[::step], b[::step])


def _input_scores(inputs: Sequence[Variable], rows: Index, y: Index | None) -> Floats:
    """Rank, less what the class explains: rows of one class are alike without being related."""
    scores = ranks(np.column_stack([column.values[rows] for column in inputs]))
    if y is None:
        return scores
    classes = dense(y[rows])
    sums = np.zeros((classes.max() + 1, scores.shape[1]))
    np.add.at(sums, classes, scores)
    return standardised(np.round(scores - (sums / np.bincount(classes)[:, None])[classes], 9))


def _correlation(scores: Floats, count: int) -> float:
    """Within pairs in the first `count` rows, above that in the rest; 0 if it may be luck."""
    scores = scores[:, scores.any(axis=0)]
    if not scores.size:
        return 0
    own, rest = (
        np.prod(np.split(part, 2), axis=0).mean(axis=1) for part in np.split(scores, [count])
    )
    excess, variance = own.mean(), np.sum(own**2) / len(own) ** 2
    if len(rest):
        excess, variance = excess - rest.mean(), variance + rest.var() / len(rest)
    return float(excess) if excess > _SURE * variance**0.5 else 0


def _orders_rows(column: Variable, has_groups: bool) -> bool:
    words = _words(column.name)
    is_date = column.type == "date"
    if not (is_date or (column.type == "number" and _CLOCK.fullmatch(words))):
        return False
    times = column.values[~np.isnan(column.values)]
    if _BIRTH.search(words) or len(times) < max(20, 0.95 * len(column.values)):
        return False
    steps = np.sign(np.diff(times))
    moves, back = np.count_nonzero(steps), min(np.sum(steps > 0), np.sum(steps < 0))
    if moves < 4 or back > 0.2 * moves or (back and moves < 20):
        return False
    if abs(np.corrcoef(times, np.arange(len(times)))[0, 1]) > 0.7:
        return True
    # One run of dates after another, as for several shops. A day or an hour also starts afresh.
    return bool(is_date and not has_groups and np.abs(times).max() > 1 and moves >= 20)
