"""The data of a run: its problem, its folds and its test data."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.data.collection import held_out
from wingspan.data.examples import Request
from wingspan.data.kinds import KINDS, TABLE
from wingspan.data.table.cells import concatenate
from wingspan.errors import DataError
from wingspan.evaluation.copies import compared, fingerprints
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.model.content import Content
from wingspan.model.scoring import labelled_request, read_answers
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.labelling import labels_for_test
from wingspan.workflow.options import Options, Progress
from wingspan.workflow.overlap import check_overlap
from wingspan.workflow.problem import Problem, prepare
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.workers import check_cluster
from wingspan.workflow.select.leaderboard import Contender
from wingspan.workflow.sizing import measure_table
from wingspan.workflow.splitting import split_rule

log = logging.getLogger(__name__)

_MOST_OUTPUTS = 5_000_000  # The held-out outputs that are kept for each candidate.


@dataclass
class Dataset:
    """Data that is held whole. `chunked.LargeTable` stands in for it where only a sample is."""

    problem: Problem
    folds: Sequence[Fold]
    stamps: Sequence[str] = ()  # These identify any rows that are not in the problem.
    unbudgeted: float = 0  # The seconds of reading that do not count against the budget.

    def fit_on_all_rows(self, scheduler: Scheduler, candidates: list[Candidate]) -> list[Candidate]:
        """Run any fits that need more rows than the problem has, and return the candidates."""
        return candidates

    def describe(self, scheduler: Scheduler, winner: Contender) -> dict[str, Any]:
        """Return what the summary should say of rows that are not in the problem."""
        return {}

    def check_test(self, content: Content, data: object, options: Options) -> tuple[Any, int]:
        """Return the test data and its size. A fault in it shows now, before the search."""
        test = held_out(data) if options.test is None else options.test
        if test is None:
            return None, 0
        if options.test is None:
            log.info(f"Only the training part is learned from; {test} is for testing.")
        request = Request(options.reading, True, options.relabel, outputs=options.outputs)
        request = labelled_request(content, request, labels_for_test(options))
        try:
            answers = read_answers(
                content, test, request, lambda each: fingerprints(compared(each))
            )
        except DataError as error:
            if options.test is not None:
                raise
            log.warning(f"There will be no test score. {error}")  # Nobody asked for one.
            return None, 0
        check_overlap(self.problem, answers, is_sample=bool(self.stamps))
        return test, len(answers.predicted)


def read_dataset(data: object, options: Options, progress: Progress) -> Dataset:
    if options.scheduler:  # A wrong address should show before a long read.
        check_cluster(options.scheduler, KINDS[options.stated_kind or TABLE.name])
    source, rate = measure_table(data, options) or (None, 1.0)
    if source is None:
        problem = prepare(data, options)
    elif rate < 1:
        from wingspan.workflow.chunked import read_large_table

        return read_large_table(source, rate, options, progress)
    else:
        chunks = [chunk for i in range(len(source.stretches)) for chunk, _ in source.read(i)]
        table = replace(concatenate(chunks), source=str(source.root))
        problem = prepare(table, replace(options, kind=TABLE.name), from_file=True)
    return Dataset(problem, outer_folds(problem, options.seed))


def outer_folds(problem: Problem, seed: int) -> list[Fold]:
    """With many rows or outputs only some folds are run, so each holds out a smaller share."""
    rows = len(problem.y)
    excess = rows * problem.task.outputs / _MOST_OUTPUTS
    count = int(np.clip(max(rows // problem.kind.rows_per_fold, math.ceil(excess)), 5, 20))
    folds = make_folds(problem.dependence, problem.strata(slice(None)), count, seed)
    if not folds:
        apart = ", further apart than --window plus --horizon" if problem.dependence.gap else ""
        raise DataError(
            f"The rows cannot be split {split_rule(problem)}: validation needs at least two "
            f"groups, and two different times{apart}."
        )
    return folds[: max(1, int(count / excess))]
