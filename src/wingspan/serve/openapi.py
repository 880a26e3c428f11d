"""The OpenAPI description of the routes, made from each model's inputs and outputs."""

from typing import Any
from urllib.parse import quote

import wingspan
from wingspan.data.kinds import KINDS
from wingspan.data.table.column import Column
from wingspan.data.table.numbers import BOOLEAN
from wingspan.model.answering import as_records
from wingspan.serve.hosting import Hosted, Registry

Json = dict[str, Any]

_FILE = {"type": "string", "contentMediaType": "application/octet-stream", "format": "binary"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_MOST_LEVELS = 20


def describe_routes(registry: Registry, has_token: bool) -> Json:
    paths: Json = {"/health": {"get": _operation("Say that the server is ready.", None, {})}}
    for name, hosted in registry.models.items():
        prefix = f"/models/{quote(name)}" if len(registry.models) > 1 else ""
        paths |= {f"{prefix}/{route}": {"post": each} for route, each in _routes(hosted).items()}
    info = {"title": "Wingspan", "version": wingspan.__version__}
    document: Json = {"openapi": "3.1.0", "info": info, "paths": paths}
    if has_token:
        document["components"] = {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}
        }
        document["security"] = [{"token": []}]
    return document


def _routes(hosted: Hosted) -> Json:
    model, schema = hosted.model, hosted.schema
    task, records = model.content.task, _list_of(_record(hosted))
    form = {"file": _list_of(_FILE)}
    if KINDS[schema.kind].is_media:
        bodies = {"application/octet-stream": _FILE, "multipart/form-data": _object(form, ["file"])}
    else:
        bodies = {"application/json": records}
        if any(column.media for column in schema.input_columns):
            bodies["multipart/form-data"] = _object({"records": records, **form}, ["records"])
    [example] = as_records(task.tabulate(task.decode(model.raw_outputs(schema.blank()))))[:1]
    columns: Json = {name: {"type": _JSON_TYPES[type(value)]} for name, value in example.items()}
    answers = _list_of(_object(columns | {"warnings": _list_of({"type": "string"})}, list(columns)))
    predict = _operation("Predict for each example.", bodies, answers)
    predict["parameters"] = [{"name": "allow_drift", "in": "query", "schema": {"type": "boolean"}}]
    rows = _list_of({"type": "object"})
    if task.name == "forecast":
        body = {"application/json": _object({"history": records, "future": rows}, ["history"])}
        return {"predict": predict, "forecast": _operation("Forecast each series.", body, rows)}
    explain = _operation("Say why each example got its prediction.", bodies, rows)
    explain["parameters"] = [{"name": "of", "in": "query", "schema": {"type": "string"}}]
    return {"predict": predict, "explain": explain}


def _record(hosted: Hosted) -> Json:
    schema = hosted.schema
    fields = {column.name: _field(column) for column in schema.input_columns}
    required = list(fields)
    for name, use in schema.describe()[1:] if KINDS[schema.kind].reads_unlabelled else ():
        fields.setdefault(name, {"description": use})
    order = {name: place for place, (name, _) in enumerate(schema.describe())}
    return _object(dict(sorted(fields.items(), key=lambda each: order[each[0]])), required)


def _field(column: Column) -> Json:
    """Describe a column. Any may be null, and a category takes new levels with a warning."""
    if column.length:
        size = {"minItems": column.length, "maxItems": column.length}
        return {"type": ["array", "null"], "items": {"type": "number"}, **size}
    if column.type == "number":
        unit = {"description": f"In {column.unit}"} if column.unit not in ("", BOOLEAN) else {}
        return {"type": ["boolean" if column.unit == BOOLEAN else "number", "null"], **unit}
    if column.type == "category":
        examples = [level for level in column.levels if level][:_MOST_LEVELS]
        return {"type": ["string", "number", "boolean", "null"], "examples": examples}
    meaning = {"date": "A date or time, as in ISO 8601", "file": "The name of a file of the form"}
    return {"type": ["string", "null"], "description": meaning.get(column.type, "Free text")}


def _operation(summary: str, bodies: Json | None, answer: Json) -> Json:
    def response(description: str, schema: Json) -> Json:
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    refusal = response("A refusal", _object({"error": {"type": "string"}}, ["error"]))
    found: Json = {
        "summary": summary,
        "responses": {"200": response("The answer", answer), "4XX": refusal},
    }
    if bodies:
        content = {form: {"schema": schema} for form, schema in bodies.items()}
        found["requestBody"] = {"required": True, "content": content}
    return found


def _object(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required}


def _list_of(items: Json) -> Json:
    return {"type": "array", "items": items}
