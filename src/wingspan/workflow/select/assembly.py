"""From the winner to a `Model`, whose graph must agree with the learners that were scored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from wingspan.arrays import Batch, Floats, Index
from wingspan.data.table.encoders import in_batches
from wingspan.errors import WingspanError
from wingspan.features.encoder import Encoding
from wingspan.graph import Graph
from wingspan.model import Model
from wingspan.model.content import Content
from wingspan.model.runner import RecordingRunner
from wingspan.runtime import open_session
from wingspan.streaming.joining import joined
from wingspan.workflow.candidates.base import check_encoder, mismatch
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.jobs import Job
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.training import Export
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.calibration import calibrate, with_spread
from wingspan.workflow.select.ensemble import Blend
from wingspan.workflow.select.leaderboard import Contender, Outcome

log = logging.getLogger(__name__)

_ROWS_TO_JOIN = 2000  # With more, the fifth of the rows that each fold lacks matters little.


def finish(
    scheduler: Scheduler, outcome: Outcome, content: Content, may_spread: bool = True
) -> Model | None:
    """Build the model, or return None if a member fails, which that member's trial then records."""
    winner, (task, spread) = outcome.winner, calibrate(scheduler, outcome, may_spread)
    try:
        return _assemble(scheduler, winner, replace(content, task=task), spread)
    except OSError:  # Such as a full disk, which is no fault of the candidate.
        raise
    except Exception as error:  # noqa: BLE001  It is shown, and raised if no candidate is left.
        scheduler.fail(next((t for t in winner.trials if t.failure), winner.trials[0]), error)
        return None


def fold_model(scheduler: Scheduler, winner: Contender, fold: int = 0) -> Callable[[Batch], Floats]:
    """Return the winner as it was without one fold's validation rows, to test on them."""

    def member(trial: Trial) -> Callable[[Batch], Floats]:
        export = trial.results[fold].export
        if export and export.graph and trial.results[fold].pipeline is None:
            return _session(export.graph, scheduler.workers.cores)
        return scheduler.fitted(trial, scheduler.fold_job(trial, fold)).apply

    members, blend = list(map(member, winner.trials)), winner.blend
    return members[0] if blend is None else lambda x: blend.apply(np.array([m(x) for m in members]))


def content_of(
    problem: Problem,
    content: Content,
    trials: Sequence[Trial],
    head: Export,
    spread: onnx.ModelProto | None = None,
) -> Content:
    """Put into a model the graph of these trials, with the encoders that they read."""
    graph = with_spread(head.graph, spread) if spread else head.graph
    pretrained = dict(head.pretrained)
    if problem.encodings and trials[0].candidate.form == "matrix":
        read = [e for e in problem.encodings if any(t.candidate.reads(e) for t in trials)]
        graph = _with_encoders(problem, graph, read)
        pretrained |= {each.name: each.encoder.licence for each in read if each.is_pretrained}
    kept = problem.keeping({name for trial in trials for name in trial.candidate.encoders})
    if kept is not problem:
        graph = _widened(graph, problem.features_of(kept.schema), len(problem.feature_types))
    for encoder, _, _ in kept.schema.encoded():
        pretrained |= encoder.pretrained
    content = replace(
        content, schema=kept.schema, graph=graph, program=head.program, pretrained=pretrained
    )
    return replace(content, network=head.network, weights=head.weights)


def _assemble(
    scheduler: Scheduler, winner: Contender, content: Content, spread: onnx.ModelProto | None
) -> Model:
    problem, cores = scheduler.runner.problem, scheduler.runner.options.cores
    due = [trial for trial in winner.trials if _needs_refit(scheduler, trial)]
    refits = _run_refits(scheduler, due)
    members = [_exports(scheduler, trial, refits.get(trial)) for trial in winner.trials]
    head, candidate = _blend(problem, winner, members), winner.trials[0].candidate

    model = Model(content_of(problem, content, winner.trials, head, spread), cores)
    kept = problem.keeping([encoder.name for encoder, _, _ in model.content.schema.encoded()])

    if any(trial.candidate.form != candidate.form for trial in winner.trials):
        _check_members(scheduler, winner, members)
        return model
    got = (
        _session(head.graph, cores)(candidate.input(problem)[problem.probe])
        if problem.encodings and candidate.form == "matrix"
        else model.raw_outputs({"x": candidate.input(kept)[problem.probe]})[
            :, : problem.task.outputs
        ]
    )
    if (gap := _difference(problem, got, head.probed)) > max(
        trial.candidate.tolerance for trial in winner.trials
    ):
        if head is members[0][0]:
            raise mismatch(candidate.name, gap)
        _check_members(scheduler, winner, members)  # Find the one that is to blame.
    return model


def _check_members(
    scheduler: Scheduler, winner: Contender, members: Sequence[Sequence[Export]]
) -> None:
    problem, cores = scheduler.runner.problem, scheduler.runner.options.cores
    for trial, exports in zip(winner.trials, members, strict=True):
        for export in exports:
            x = trial.candidate.input(problem)[problem.probe]
            if export.program:
                got = RecordingRunner(export.program).run({"x": x})
            else:
                got = _session(export.graph, cores)(x)
            if (gap := _difference(problem, got, export.probed)) > trial.candidate.tolerance:
                scheduler.fail(trial, error := mismatch(trial.name, gap))
                raise error


def _needs_refit(scheduler: Scheduler, trial: Trial) -> bool:
    """Whether it gets a final fit on all rows. Otherwise the learners of its folds are used."""
    candidate, budget = trial.candidate, scheduler.budget
    if scheduler.result(Job(candidate, None, 0).key):
        return True
    is_bag = scheduler.runner.bags(candidate) and not _joins_bag(scheduler, trial)
    if not candidate.refit or is_bag or budget.stop.is_set():
        return not trial.fits
    is_alone = len(scheduler.trials) == 1 or not candidate.is_cheap
    return is_alone or trial.refit_seconds < max(budget.left, 0) + 1


def _joins_bag(scheduler: Scheduler, trial: Trial) -> bool:
    """Whether its final fit is averaged with the folds' learners, and counts as much as they do."""
    runner, refit = scheduler.runner, trial.candidate.refit
    is_small_search = len(runner.problem.y) < _ROWS_TO_JOIN and len(scheduler.trials) > 1
    return bool(refit and refit.joins_bag and runner.bags(trial.candidate) and is_small_search)


def _run_refits(scheduler: Scheduler, due: Sequence[Trial]) -> dict[Trial, Job]:
    """Cheap fits run side by side. Costly ones take turns, and share the time that is left."""
    cheap = [trial for trial in due if trial.candidate.is_cheap]
    refits = {t: _refit(scheduler, t, len(due), t.candidate.timing.reserve) for t in cheap}
    scheduler.run(refits.values())
    costly = [trial for trial in due if trial not in cheap]
    reserve = sum(trial.candidate.timing.reserve for trial in costly)
    for i, trial in enumerate(costly):
        later = sum(each.refit_seconds for each in costly[i + 1 :])
        if later and trial.candidate.timing.is_network:  # It would use any time that it is given.
            later *= (scheduler.budget.left - reserve) / (later + trial.refit_seconds)
        if trial.fits and scheduler.budget.stop.is_set() and i:
            break
        refits[trial] = _refit(scheduler, trial, 1, reserve + max(later, 0))
        scheduler.run([refits[trial]])
    return refits


def _refit(scheduler: Scheduler, trial: Trial, beside: int, reserve: float) -> Job:
    candidate, carried = trial.candidate, trial.carried()
    if candidate.refit and candidate.refit.warm and trial.fits:
        first = scheduler.fitted(trial, scheduler.fold_job(trial, trial.fitted_folds[0]))
        carried |= candidate.refit.warm(first.pipeline.learner)
    # A refit that was cut short would not be the model that was scored.
    seconds = max(
        scheduler.budget.left - reserve,
        1.5 * trial.fit_seconds if candidate.is_cheap else trial.fit_seconds,
        1,
    )
    cores = max(1, scheduler.workers.cores // beside)
    return Job(candidate, None, seconds, cores, carried=carried, exports=candidate.is_cheap)


def _exports(scheduler: Scheduler, trial: Trial, refit: Job | None) -> list[Export]:
    """Return the graphs whose mean stands for one member."""
    if trial.failure:
        raise trial.failure
    if refit and (final := scheduler.result(refit.key)):
        if final.rows < len(scheduler.runner.problem.y):
            log.warning(f"The budget let {trial.name} learn from only {final.rows:,} of the rows.")
        folds = trial.fitted_folds if _joins_bag(scheduler, trial) else []
        jobs = [*(scheduler.fold_job(trial, fold) for fold in folds), refit]
    else:
        # The first fold is the most telling, and in time order it learned from the latest rows.
        folds = trial.fitted_folds[: None if scheduler.runner.bags(trial.candidate) else 1]
        jobs = [scheduler.fold_job(trial, fold) for fold in folds]
    try:
        return [scheduler.export(trial, job) for job in jobs]
    except WingspanError as error:
        scheduler.fail(trial, error)
        raise


def _blend(problem: Problem, winner: Contender, members: Sequence[Sequence[Export]]) -> Export:
    exports = [export for member in members for export in member]
    if winner.blend is None and len(exports) == 1:
        return exports[0]
    blend = winner.blend or Blend(np.ones(1), problem.constant(slice(None)), problem.task)
    shares = map(_shares, winner.trials, map(len, members))
    blend = replace(blend, weights=np.concatenate(list(map(np.multiply, blend.weights, shares))))
    if exports[0].program:
        return _streaming_blend(winner, blend, exports)
    graph, inputs, outputs = Graph(), dict[str, str](), list[str]()
    for trial, member in zip(winner.trials, members, strict=True):
        x, form = trial.candidate.input(problem), trial.candidate.form
        if form not in inputs:  # A network beside those that read the matrix adds a second input.
            inputs[form] = graph.input(form if inputs else "x", x.dtype, ["batch", *x.shape[1:]])
        outputs += (graph.inline(onnx.load_from_string(e.graph), inputs[form])[0] for e in member)
    graph.output("y", blend.add(graph, outputs), np.float64, ["batch", problem.task.outputs])
    probed = blend.apply(np.array([export.probed for export in exports]))
    whole = exports[0] if len(exports) == 1 else Export(probed)  # One network keeps its weights.
    return replace(whole, probed=probed, graph=graph.model().SerializeToString())


def _shares(trial: Trial, graphs: int) -> Floats:
    """Weigh a member's graphs. One that follows those of all its folds is its final fit."""
    folds = len(trial.fits)
    if graphs > folds > 0:
        return np.append(np.full(folds, 0.5 / folds), 0.5)
    return np.full(graphs, 1 / graphs)


def _streaming_blend(winner: Contender, blend: Blend, exports: Sequence[Export]) -> Export:
    programs = [export.program for export in exports if export.program]
    for trial, program in zip(winner.trials, programs, strict=True):
        # A network steps through every sample if it would otherwise miss a class.
        if program.plan.stride < max(each.plan.stride for each in programs):
            trial.failure = WingspanError(f"{trial.name} answers too often to be blended.")
            raise trial.failure
    probed = blend.apply(np.array([export.probed for export in exports]))
    pretrained = {name: terms for each in exports for name, terms in each.pretrained.items()}
    return Export(probed, program=joined(programs, blend.add), pretrained=pretrained)


def _with_encoders(problem: Problem, head: bytes, read: Sequence[Encoding]) -> bytes:
    """Put each encoder, once, in front of the graph that reads the matrix.

    Zeros stand in for the features of any that is not `read`.
    """
    graph, is_matrix = Graph(), problem.kind.form == "matrix"
    used = {each.input for each in problem.encodings} | ({"x"} if is_matrix else set())
    inputs = {
        name: graph.input(name, x.dtype, ["batch", *x.shape[1:]])
        for name, x in problem.inputs.items()
        if name in used
    }
    parts = [inputs["x"]] if is_matrix else []
    for each in problem.encodings:
        x, given = problem.inputs[each.input], inputs[each.input]
        if each in read:
            parts += graph.inline(check_encoder(each, x[problem.probe]), given)
        else:
            width = each.encoder.transform(x[problem.probe[:1]]).shape[1]
            shape = graph.op("Concat", graph.op("Shape", given, end=1), [width], axis=0)
            parts.append(graph.op("Expand", 0.0, shape))
    inner = onnx.load_from_string(head)
    beside = [inputs["x"] for _ in inner.graph.input[1:]]
    [y] = graph.inline(inner, graph.op("Concat", *parts, axis=1), *beside)
    graph.output("y", y, np.float64, ["batch", None])
    return bytes(graph.model().SerializeToString())


def _widened(head: bytes, places: Index, width: int) -> bytes:
    """Make a graph take only the features at `places`. It reads none of the others."""
    graph, sources = Graph(), np.zeros(width, np.int64)
    sources[places] = np.arange(len(places))
    x = graph.op("Gather", graph.input("x", np.float64, ["batch", len(places)]), sources, axis=1)
    graph.output("y", graph.inline(onnx.load_from_string(head), x)[0], np.float64, ["batch", None])
    return bytes(graph.model().SerializeToString())


def _session(graph: bytes, threads: int) -> Callable[[Batch], Floats]:
    session = open_session(graph, threads)
    return lambda x: in_batches(lambda some: session.run(["y"], {"x": some})[0], x, 256)


def _difference(problem: Problem, got: Floats, expected: Floats) -> float:
    rounding = 4e-7 * np.abs(expected)  # Single precision, on a target far from zero.
    excess = (np.abs(got - expected) - rounding) / problem.task.scale(problem.y)
    return float(np.nan_to_num(np.max(excess), nan=np.inf))
