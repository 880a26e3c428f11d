"""The routes that answer for records and for uploaded files: predict, explain and forecast."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response

from wingspan.data.examples import Data
from wingspan.data.kinds import KINDS
from wingspan.errors import collected_warnings, shorten
from wingspan.evaluation.drift import LEAST_FAR
from wingspan.model.answering import Record, answer_each
from wingspan.serve.hosting import Hosted, Registry
from wingspan.serve.records import checked_records, with_uploads
from wingspan.serve.requests import (
    RefusalError,
    RequestLimits,
    check_limit,
    json_response,
    parse_json,
    read_body,
)
from wingspan.serve.uploads import Upload, examples_among, stored

_FORM_BLOCK = 2**18
_SMALL_BODY = 20_000  # A larger one is parsed in a thread, so that other requests do not wait.


@dataclass(frozen=True)
class _Given:
    """What a request holds."""

    records: bytes | str | None
    uploads: list[Upload]


@dataclass(frozen=True)
class PredictionRoutes:
    registry: Registry
    limits: RequestLimits

    async def predict(self, request: Request) -> Response:
        hosted = self.registry.find(request.path_params.get("name"))
        given = await self._read(request, hosted)
        is_small = given.records is not None and len(given.records) < _SMALL_BODY
        if is_small and not given.uploads:
            records = checked_records(parse_json(given.records or ""), hosted.schema, self.limits)
            # A longer request is judged for drift as a whole, and so is answered by itself.
            if len(records) < LEAST_FAR and (answers := await hosted.plain.submit(records)):
                return json_response(answers)
        allow_drift = request.query_params.get("allow_drift", "").lower() in ("true", "1")

        def answer(data: Data, has_files: bool) -> list[Record]:
            return answer_each(hosted.model, data, allow_drift, may_open=has_files)

        return await asyncio.to_thread(self._respond, hosted, given, answer)

    async def explain(self, request: Request) -> Response:
        hosted = self.registry.find(request.path_params.get("name"))
        given, of = await self._read(request, hosted), request.query_params.get("of")

        def answer(data: Any, _: bool) -> list[Record]:
            # A recording is explained at its last sample, and a picture costs as much as many rows.
            rows = [len(data) - 1] if hosted.schema.labels_each_sample else None
            if KINDS[hosted.schema.kind].is_media:
                check_limit(len(data), 1, "files to explain")
            elif not hosted.model.content.program:
                check_limit(len(data), self.limits.explained, "rows to explain")
            return _with_warnings(
                lambda: hosted.model.explain(data, of=of, rows=rows).to_dict("records")
            )

        return await asyncio.to_thread(self._respond, hosted, given, answer)

    async def forecast(self, request: Request) -> Response:
        hosted = self.registry.find(request.path_params.get("name"))
        return await asyncio.to_thread(
            self._forecast, hosted, await read_body(request, self.limits)
        )

    def _forecast(self, hosted: Hosted, body: bytes) -> Response:
        given = parse_json(body)
        parts = given if isinstance(given, dict) else {"history": given}
        if "history" not in parts or parts.keys() - {"history", "future"}:
            raise RefusalError(422, "The body has the fields `history` and, if needed, `future`.")
        tables = {
            name: checked_records(records, hosted.schema, self.limits, f"`{name}`")
            for name, records in parts.items()
            if name == "history" or records
        }

        def rows() -> list[Record]:
            frame = hosted.model.forecast(tables["history"], tables.get("future"))
            found: list[Record] = parse_json(
                frame.to_json(orient="records", date_format="iso", double_precision=15)
            )
            return found

        return json_response(_with_warnings(rows))

    async def _read(self, request: Request, hosted: Hosted) -> _Given:
        body, form = await read_body(request, self.limits), request.headers.get("content-type", "")
        if form.lower().startswith("multipart/form-data"):
            return await self._read_form(request, body)
        if not KINDS[hosted.schema.kind].is_media:
            return _Given(body, [])
        if "json" in form.lower():
            noun = KINDS[hosted.schema.kind].noun
            raise RefusalError(415, f"Send the {noun}'s file as the body, or in a multipart form.")
        return _Given(None, [Upload("the body", body)])

    async def _read_form(self, request: Request, body: bytes) -> _Given:
        async def stream() -> AsyncGenerator[bytes, None]:
            for start in range(0, len(body), _FORM_BLOCK):
                yield body[start : start + _FORM_BLOCK]
                await asyncio.sleep(0)  # Other requests get their turn.

        most = self.limits.files
        parser = MultiPartParser(
            request.headers, stream(), max_files=most, max_fields=most, max_part_size=len(body)
        )
        try:
            form = await parser.parse()
        except (MultiPartException, ValueError) as error:
            raise RefusalError(400, f"The form cannot be read: {error}") from None
        records, uploads = None, []
        for name, value in form.multi_items():
            content = await value.read() if isinstance(value, UploadFile) else value
            if name == "records":
                records = content
            elif isinstance(value, UploadFile) and isinstance(content, bytes):
                uploads.append(Upload(value.filename or name, content))
            else:
                raise RefusalError(422, f"The form's field {shorten(name)!r} is not a file.")
        await form.close()
        return _Given(records, uploads)

    def _respond(
        self, hosted: Hosted, given: _Given, answer: Callable[[Data, bool], list[Record]]
    ) -> Response:
        schema, uploads, kind = hosted.schema, given.uploads, KINDS[hosted.schema.kind]
        if kind.is_media:
            if not uploads or given.records is not None:
                raise RefusalError(422, f"Send each {kind.noun} as a file, and no `records`.")
            with stored(uploads, [kind.name] * len(uploads), self.limits) as paths:
                rows = examples_among(paths, kind.name, self.limits)
                answers = zip(rows, answer([paths[row] for row in rows], True), strict=True)
                return json_response([each | {"file": uploads[row].name} for row, each in answers])
        if given.records is None:
            raise RefusalError(422, "The form lacks the field `records`.")
        records = checked_records(parse_json(given.records), schema, self.limits)
        columns = [column for column in schema.input_columns if column.media]
        names = {upload.name: upload.name for upload in uploads}
        if len(names) < len(uploads):
            raise RefusalError(422, "Two files of the form have the same name.")
        cells = with_uploads(records, schema, names) if columns else []
        kinds = {row[column.name]: column.media for row in cells for column in columns}
        if unused := [name for name in names if name not in kinds]:
            raise RefusalError(422, f"No record names the file {shorten(unused[0])!r}.")
        if not columns:
            return json_response(answer(records, False))
        with stored(uploads, [kinds[name] for name in names], self.limits) as paths:
            places = dict(zip(names, map(str, paths), strict=True))
            return json_response(answer(with_uploads(records, schema, places), True))


def _with_warnings(make: Callable[[], list[Record]]) -> list[Record]:
    with collected_warnings() as warnings:
        records = make()
    return [record | {"warnings": warnings} for record in records] if warnings else records
