"""Checking what an export is asked for, and writing its files."""

from pathlib import Path

from wingspan import files
from wingspan.data.examples import Data, Request
from wingspan.data.outputs import check_output
from wingspan.data.table.cells import ReadOptions
from wingspan.errors import OptionError
from wingspan.model.content import Content
from wingspan.model.export import whole_graph
from wingspan.model.live_kinds import step_graph
from wingspan.model.model import Model


def write_export(
    model: Model, path: files.StrPath, int8: bool, test: Data | None, request: Request
) -> list[str]:
    """Do what `Model.export` does. `request` says how to read `test`."""
    if test is None and (request.relabel or request.options != ReadOptions()):
        raise OptionError("The options for reading data apply only with --test.")
    if test is not None and not int8:
        raise OptionError("--test measures what --int8 costs. To score a model, use `evaluate`.")
    if files.is_c_source(path):
        return _write_c(model, path, int8, test, request)
    if int8:
        raise OptionError("--int8 applies only to C. Name a file that ends in .c.")
    graph, draft = whole_graph(model.content)
    beside = {Path(path).with_suffix(end): data for end, data in draft.files.items()}
    for place, data in {**beside, Path(path): graph}.items():
        with files.atomic_write(place) as stream:
            stream.write(data)
    return list(dict.fromkeys(draft.notes))


def write_step(content: Content, path: files.StrPath) -> None:
    if files.is_c_source(path):
        raise OptionError("The C of a model that streams is a step. Leave out --streaming.")
    graph = step_graph(content)
    with files.atomic_write(path) as stream:
        stream.write(graph)


def _write_c(
    model: Model, path: files.StrPath, int8: bool, test: Data | None, request: Request
) -> list[str]:
    from wingspan.embedded.library import header_for
    from wingspan.model.export import c_source
    from wingspan.model.scoring import read_answers

    for output in (path, header_for(path)):
        check_output(output, test, option="The output")
    content = c_source.rounded_to_int8(model.content) if int8 else model.content
    library = c_source.library_of(content)
    if int8:
        runs = () if test is None else (model.run, Model(content).run)
        answers = [read_answers(content, test, request, run) for run in runs]
        library.notes.append(c_source.cost_of_int8(library, content, answers))
    return library.write(path)
