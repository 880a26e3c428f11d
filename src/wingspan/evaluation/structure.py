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
    r"|title|role|position|department|division"
    rf"|brand|colou?r|gender|age|year|month|week|weekday|day|hour)( {_KEY})?"
)
_CLOCK = re.compile(
    r"(.* )?(time|timestamp|datetime|date|epoch|ts|year|week|day|period|step|\w+ed at)( m?s)?"
)
_ITEM = re.compile(
    r"(item|product|sku|movie|film|title|book|isbn|song|track|artist|article|ad|game|joke|recipe"
    rf"|video|question|business|restaurant|hotel|asin) ?{_KEY}?"
)
_CALENDAR = re.compile(r"(.* )?(yr|month|mnth|quarter|season|hour|hr|minute|second)s?|t")
_STAMP = re.compile(r"(.* )?(timestamp|datetime|date|epoch|ts|\w+ed at)( m?s)?")
_YEAR = re.compile(r"(.* )?(year|yr)")
_OF_NAMES = ("number", "category")  # The types of column that can name something.
_BIRTH = re.compile(r"birth|born|\bdob\b")

_MOST_CELLS = 3_000_000  # The most that are searched for identifiers.
_SURE = 4  # Standard errors. A normal variable exceeds it 3 times in 100,000.


def find_identifiers(
    columns: Sequence[Variable],
    inputs: Sequence[Variable],
    task: Task,
    y: Labels,
    copies: Index | None,
) -> list[Variable]:
    """Find the columns that name the person or thing behind several rows, the plainest first.

    Rows of an ordinary category have similar targets too. So a column needs either the name of an
    identifier, or many values whose rows are much alike in the other inputs as well.
    """
    candidates = [column for column in columns if _may_identify(column)]
    candidates.sort(key=lambda column: not is_named(column))
    found = []
    for column in candidates[: min(30, 1 + _MOST_CELLS // len(y))]:
        others = [other for other in inputs[:: 1 + len(inputs) // 60] if other is not column]
        if score := _resemblance(column, others, task, y, copies, has_inputs=bool(inputs)):
            found.append((is_named(column), score, column))
    return [column for *_, column in sorted(found, key=lambda each: each[:2], reverse=True)]


def owners_of_recordings(columns: Sequence[Variable], recordings: Index) -> list[Variable]:
    """Find the columns that name the person behind several whole recordings."""
    count, found = len(np.unique(recordings)), []
    for column in filter(names_people, columns):
        owners = dense(column.values)
        is_whole = len(np.unique(recordings * (owners.max() + 1) + owners)) == count
        if is_whole and 3 <= owners.max() + 1 < count:
            found.append(column)
    return found


def groups_of(values: Floats) -> Index:
    """Number the groups of an identifier's values. A row without one is its own group."""
    return np.where(np.isnan(values), len(values) + np.arange(len(values)), dense(values))


def groups(identifier: Variable) -> Finding:
    values = identifier.at(slice(None))
    values = values[~np.isnan(values)]
    message = (
        f"{identifier.name!r} looks like an identifier: {len(values):,} rows share its "
        f"{len(np.unique(values)):,} values. The split puts related rows on both sides, so "
        f"the score is too good for new ones. Pass {options('--group', [identifier.name])}."
    )
    return finding("groups", [identifier.name], message)


def time_order(columns: Sequence[Variable], has_groups: bool) -> list[Finding]:
    """Report a date that the rows follow, or a number that does so and is named like a time."""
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
    """Split a column's name into words.

    >>> _words("PatientID"), _words("time_s")
    ('patient id', 'time s')
    """
    return " ".join(_WORD.findall(name)).lower()


def is_named(column: Variable) -> bool:
    """Say whether a column is named like an identifier."""
    return is_identifier_name(column.name)


def is_identifier_name(name: str) -> bool:
    words = _words(name)
    return bool(_PERSON.fullmatch(words) or _THING.fullmatch(words))


def names_people(column: Variable) -> bool:
    return column.type in _OF_NAMES and bool(_PERSON.fullmatch(_words(column.name)))


def names_items(column: Variable) -> bool:
    return column.type in _OF_NAMES and bool(_ITEM.fullmatch(_words(column.name)))


def is_clock(column: Variable) -> bool:
    """Say whether a column may hold the time at which each row was observed."""
    words = _words(column.name)
    if column.type not in ("date", "number") or _BIRTH.search(words):
        return False
    if column.type == "number" and not _CLOCK.fullmatch(words):
        return False
    # A time of day has no date, and a day of the month starts afresh.
    if np.nanmax(np.abs(column.values), initial=0) <= (31 if words == "day" else 1):
        return False
    # A number such as `wait_time` or `model_year` is a measurement, unless the rows follow it.
    is_plain = column.type == "date" or " " not in words or bool(_STAMP.fullmatch(words))
    return is_plain or _orders_rows(column, has_groups=False)


def tells_time(column: Variable) -> bool:
    """Say whether rows that are sorted by this column are probably in the order of time."""
    words = _words(column.name)
    if _CLOCK.fullmatch(words) or _CALENDAR.fullmatch(words):
        return True
    # Rows are usually given their serial numbers as they arrive.
    first = column.values[:200]
    return column.type == "number" and not (first % 1).any() and bool(np.diff(first).all())


def takes_new_values(name: str) -> bool:
    """Say whether a column is named like an identifier or a time, whose values move on."""
    words = _words(name)
    return any(each.fullmatch(words) for each in (_PERSON, _THING, _ITEM, _STAMP, _YEAR))


def _may_identify(column: Variable) -> bool:
    if column.type not in _OF_NAMES or _CATEGORY.fullmatch(_words(column.name)):
        return False
    some = column.values[:: 1 + len(column.values) // 500]
    return not (some % 1 > 0).any() and (is_named(column) or len(np.unique(some)) >= 15)


def _resemblance(
    column: Variable,
    others: Sequence[Variable],
    task: Task,
    y: Labels,
    copies: Index | None,
    has_inputs: bool,
) -> float:
    """Return the correlation between rows with one value, or 0 if it is too weak to matter."""
    values, has_name = column.at(slice(None)), is_named(column)
    a, b = neighbours(values)
    same = values[a] == values[b]
    levels = int(np.sum(~same)) + 1
    # A handful of values under such a name as `plan_id` or `device` is an ordinary category.
    may_be_few = _PERSON.fullmatch(_words(column.name)) or (has_name and not has_inputs)
    fewest = 3 if names_people(column) and not has_inputs else 5 if may_be_few else 15
    if levels < fewest or same.sum() < (0.1 if has_name else 0.45) * len(y):
        return 0
    if has_name and not has_inputs:  # Beside images or clips, such a column has no other use.
        return 1
    within = same if has_name or copies is None else same & (copies[a] != copies[b])
    if within.sum() < _SURE**2:
        return 0
    rows = _some(a[within], b[within], 2000)
    target = _correlation(ranks(task.as_numbers(y[rows], 20)), len(rows))
    if len(others) < 2 or (target < 0.1 and not has_name):
        return target if target >= (0.1 if has_name else np.inf if has_inputs else 0.5) else 0
    rows = _some(a[within], b[within], 2000 if has_name else 150)
    # Rows are alike where a measurement is equal, but just as much where it is nearly equal.
    is_measure = column.type == "number" and not has_name
    beside = _some(a[~same], b[~same], 150) if is_measure else rows[:0]
    inputs = _correlation(_input_scores(others, np.append(rows, beside), task.strata(y)), len(rows))
    if has_name:
        return max(target, inputs) if max(target, inputs) >= 0.1 else 0
    return inputs if inputs >= 0.4 else 0


def _some(a: Index, b: Index, most: int) -> Index:
    """Return the first rows of up to `most` pairs, and then their second rows."""
    step = 1 + len(a) // most
    return np.append(a[::step], b[::step])


def _input_scores(inputs: Sequence[Variable], rows: Index, y: Index | None) -> Floats:
    """Rank the inputs and remove the class means, since rows of a class are alike in any case."""
    scores = ranks(np.column_stack([column.values[rows] for column in inputs]))
    if y is None:
        return scores
    classes = dense(y[rows])
    sums = np.zeros((classes.max() + 1, scores.shape[1]))
    np.add.at(sums, classes, scores)
    return standardised(np.round(scores - (sums / np.bincount(classes)[:, None])[classes], 9))


def _correlation(scores: Floats, count: int) -> float:
    """Return how much more the pairs in the first `count` rows correlate, or 0 if by luck."""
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
