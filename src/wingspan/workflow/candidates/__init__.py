"""The encoders and the learners that `fit` can use. A new one is one entry in a list here."""

from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name

from wingspan.errors import OptionError, unknown
from wingspan.features.encoder import Encoding
from wingspan.features.text_scores import MOST_SCORES
from wingspan.workflow.candidates import media, sentences
from wingspan.workflow.candidates.base import Candidate, Context, Family, Racing
from wingspan.workflow.candidates.encoded import with_encoders
from wingspan.workflow.candidates.levels import value_effects, with_level_effects
from wingspan.workflow.candidates.networks import is_transfer
from wingspan.workflow.candidates.screened import screened
from wingspan.workflow.problem import Problem

_FAMILIES = [
    "linear:FAMILY",
    "trees:FAMILY",
    "dense:FAMILY",
    "networks:FOR_TABLES",
    "networks:FOR_PIXELS",
    "sound:FAMILY",
    "temporal:FAMILY",
    "encoded:FAMILY",
]
# Each of these functions returns the encoders that it offers for a problem, which may be none.
_ENCODERS = [
    "networks:plan_encoders",
    "sound:plan_encoders",
]

FAMILIES: list[Family] = [resolve_name(f"{__name__}.{name}") for name in _FAMILIES]
ENCODERS: list[Callable[[Context], list[Encoding]]] = [
    resolve_name(f"{__name__}.{name}") for name in _ENCODERS
]

_TURNS_FOR_FEATURES = 4  # Later candidates suit a table's own columns, and not an encoder's.


def encode(context: Context) -> Problem:
    """Return the problem with the features of every encoder that suits it."""
    asked = context.options.model
    names = ["auto", *dict.fromkeys(name for family in FAMILIES for name in family.names)]
    if asked not in names and not is_transfer(asked):
        raise unknown("--model", asked, names)
    problem = context.problem.encoded(choose_encoders(context), context.keep)
    return encode_columns(replace(context, problem=problem))


def encode_columns(context: Context) -> Problem:
    """Return the problem with the features of a table's files and texts."""
    return context.problem.with_column_features(media.plan(context) + sentences.plan(context))


def choose_encoders(context: Context) -> list[Encoding]:
    return [encoding for plan in ENCODERS for encoding in plan(context)]


def choose_candidates(context: Context, may_be_empty: bool = False) -> list[Candidate]:
    asked, problem = context.options.model, context.problem.keeping(())
    own = replace(context, problem=problem)
    families = [family for family in FAMILIES if family.serves(problem)]
    alone = [family for family in families if family.stands_alone and asked == "auto"]
    families = alone or families
    candidates = [candidate for family in families for candidate in family.plan(own)]
    if asked != "auto":
        candidates = [replace(candidate, racing=Racing()) for candidate in candidates]
    elif problem.kind.form == "matrix":
        copies = screened(problem, candidates) + value_effects(problem, candidates)
        candidates = _for_text(problem, with_level_effects(problem, candidates) + copies)
    elif not alone:
        # Heads that each read one encoder come with their plan, and are the whole field.
        candidates = [each for each in candidates if each.encodings] or _for_features(candidates)
    if problem is not context.problem:
        candidates = with_encoders(context, candidates)
    if not candidates and not may_be_empty:
        raise OptionError(
            f"--model {asked} does not do {problem.task.name} on {problem.kind.name} data. "
            "Choose another, or check --task and --kind."
        )
    return sorted(candidates, key=lambda candidate: candidate.racing.turn)


def _for_text(problem: Problem, candidates: list[Candidate]) -> list[Candidate]:
    """Leave out learners that would get a text's scores for only a few of many outputs.

    The small network stays, since it can read an encoder's features, but is tried last.
    """
    columns = problem.schema.input_columns
    if problem.task.outputs <= MOST_SCORES or {column.type for column in columns} != {"text"}:
        return candidates
    return [
        replace(each, racing=replace(each.racing, turn=99)) if each.complexity else each
        for each in candidates
        if not each.complexity or each.name == "dense"
    ]


def _for_features(candidates: list[Candidate]) -> list[Candidate]:
    """Thin out the portfolio where the matrix is only an encoder's features.

    A linear learner is then hard to beat, so one runs every fold, and the rest are not tuned.
    """
    early = [each for each in candidates if each.racing.turn <= _TURNS_FOR_FEATURES]
    linear = sorted((each for each in early if not each.complexity), key=lambda c: c.racing.turn)
    others = (each for each in early if each.complexity)
    return linear[:1] + [
        replace(c, racing=replace(c.racing, stays=False, variants=None)) for c in others
    ]
