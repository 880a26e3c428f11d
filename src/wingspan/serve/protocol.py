"""The REST interface of the Open Inference Protocol, with Triton's binary tensor extension.

See https://github.com/kserve/open-inference-protocol.
"""

import asyncio
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

import wingspan
from wingspan.errors import listing, shorten
from wingspan.serve.hosting import Hosted, Registry
from wingspan.serve.requests import (
    RefusalError,
    RequestLimits,
    check_limit,
    json_response,
    parse_json,
    read_body,
)
from wingspan.serve.tensors import TensorModel, Tensors

_HEADER = "Inference-Header-Content-Length"
_DATATYPES = {"BOOL": "bool", "BYTES": "string"} | {
    f"{prefix}{bits}": f"{name}{bits}"
    for prefix, name in [("UINT", "uint"), ("INT", "int"), ("FP", "float")]
    for bits in (8, 16, 32, 64)
    if (prefix, bits) != ("FP", 8)
}
_NAMES = {numpy: name for name, numpy in _DATATYPES.items()}
_LONGEST_SIDE = 16_384  # Of a picture. Resizing takes memory for each pair of old and new pixels.
_SMALL_BODY = 20_000  # Smaller requests are batched, and larger ones get a thread to themselves.


class _InputTensor(Struct):
    name: str
    shape: list[Annotated[int, Meta(ge=1)]]
    datatype: str
    parameters: dict[str, Any] | None = None
    data: list[Any] | None = None


class _WantedTensor(Struct):
    name: str
    parameters: dict[str, Any] | None = None


class _Inference(Struct):
    inputs: list[_InputTensor]
    id: str | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[_WantedTensor] | None = None


@dataclass(frozen=True)
class ProtocolRoutes:
    registry: Registry
    limits: RequestLimits

    async def server(self, _: Request) -> Response:
        facts = {"name": "wingspan", "version": wingspan.__version__}
        return json_response(facts | {"extensions": ["binary_tensor_data"]})

    async def health(self, _: Request) -> Response:
        """Every model is loaded before the server listens, so a live server is ready."""
        return json_response({"live": True, "ready": True})

    async def ready(self, request: Request) -> Response:
        return json_response({"name": self._find(request).name, "ready": True})

    async def metadata(self, request: Request) -> Response:
        hosted = await self._opened(request)
        ends = {"inputs": hosted.tensors.inputs, "outputs": hosted.tensors.outputs}
        described = {name: list(map(_described, tensors)) for name, tensors in ends.items()}
        facts = {"name": hosted.name, "versions": ["1"], "platform": "onnx_onnxv1"}
        return json_response(facts | described)

    async def infer(self, request: Request) -> Response:
        hosted, body = await self._opened(request), await read_body(request, self.limits)
        model, length = hosted.tensors, request.headers.get(_HEADER, str(len(body)))
        if not (length.isascii() and length.isdecimal() and len(length) < 20):
            raise RefusalError(400, f"{_HEADER} is not a number of bytes.")
        if len(body) < _SMALL_BODY and model.is_batched:
            asked, tensors = self._read(model, body, int(length))
            return _response(hosted.name, asked, await model.batcher.submit(tensors))

        def alone() -> Response:
            asked, tensors = self._read(model, body, int(length))
            return _response(hosted.name, asked, model.run(tensors))

        return await asyncio.to_thread(alone)

    def _find(self, request: Request) -> Hosted:
        if request.path_params.get("version", "1") != "1":
            raise RefusalError(404, "A model has only the version 1.")
        return self.registry.find(request.path_params["name"])

    async def _opened(self, request: Request) -> Hosted:
        if not (hosted := self._find(request)).tensors.is_open:
            await asyncio.to_thread(hosted.tensors.open)
        return hosted

    def _read(self, model: TensorModel, body: bytes, length: int) -> tuple[_Inference, Tensors]:
        try:
            asked = msgspec.convert(parse_json(body[:length]), _Inference)
        except msgspec.ValidationError as error:
            raise RefusalError(400, f"The request does not follow the protocol: {error}.") from None
        declared = {each["name"]: each for each in model.inputs}
        _check_names("input", [each.name for each in asked.inputs], list(declared))
        _check_names(
            "output",
            [each.name for each in asked.outputs or ()],
            [e["name"] for e in model.outputs],
        )
        found, rest = {}, memoryview(body)[length:]
        for given in asked.inputs:
            size = (given.parameters or {}).get("binary_data_size")
            if size is not None and not (isinstance(size, int) and 0 <= size <= len(rest)):
                raise RefusalError(400, f"The body lacks the binary data of {given.name!r}.")
            values = _values(given, None if size is None else rest[:size])
            found[given.name], rest = (
                _conformed(given.name, values, declared[given.name]),
                rest[size or 0 :],
            )
        needed = (name for name, each in declared.items() if not each.get("optional"))
        if missing := [name for name in needed if name not in found]:
            raise RefusalError(400, f"The request lacks the input {listing(missing)}.")
        self._check_sizes(found, declared)
        return asked, {name: found[name] for name in declared if name in found}

    def _check_sizes(self, tensors: Tensors, declared: Mapping[str, Mapping[str, Any]]) -> None:
        sizes: dict[str, int] = {}
        for name, values in tensors.items():
            for axis, size in zip(declared[name]["shape"], values.shape, strict=True):
                if isinstance(axis, str) and sizes.setdefault(axis, size) != size:
                    raise RefusalError(400, f"{name!r} has another {axis} size than other inputs.")
            if values.ndim > 3:
                check_limit(max(values.shape[1:]), _LONGEST_SIDE, f"pixels on a side of {name!r}")
        check_limit(sizes.get("batch", 0), self.limits.rows, "rows")
        texts = (text for each in tensors.values() if each.dtype == object for text in each.flat)
        check_limit(sum(map(len, texts)), self.limits.characters, "characters of text")


def _described(tensor: Mapping[str, Any]) -> dict[str, Any]:
    shape = [size if isinstance(size, int) else -1 for size in tensor["shape"]]
    return {"name": tensor["name"], "datatype": _NAMES[tensor["type"]], "shape": shape}


def _check_names(what: str, given: list[str], known: list[str]) -> None:
    for i, name in enumerate(given):
        if name not in known or name in given[:i]:
            problem = "is given twice" if name in known else f"is not among {listing(known, 50)}"
            raise RefusalError(400, f"The {what} {shorten(name)!r} {problem}.")


def _values(given: _InputTensor, binary: memoryview | None) -> np.ndarray:
    """Return a tensor in its stated type and shape."""
    try:
        if (dtype := _DATATYPES.get(given.datatype)) is None:
            raise ValueError(f"{shorten(given.datatype)!r} is no datatype of the protocol")
        if binary is not None and dtype == "string":
            values = np.array(list(_strings(binary)), object)
        elif binary is not None:
            values = np.frombuffer(binary, np.dtype(dtype).newbyteorder("<"))
        elif given.data is None:
            raise ValueError("it has no data")
        else:
            values = _from_json(given.data, dtype)
        if values.size != math.prod(given.shape):
            raise ValueError(f"it has {values.size:,} values, and the shape {given.shape[:8]}")
        return values.reshape(given.shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise RefusalError(400, f"The input {given.name!r} cannot be read: {error}.") from None


def _from_json(data: list[Any], dtype: str) -> np.ndarray:
    """Read flat or nested data. A null is a missing number or text."""
    if dtype.startswith("float"):
        return np.array(data, dtype)
    cells = np.array(data, object).ravel().tolist()
    if dtype == "string":
        cells = ["" if cell is None else cell for cell in cells]
    if not all(isinstance(cell, str if dtype == "string" else int) for cell in cells):
        raise ValueError(f"not all of its values are {_NAMES[dtype]}")
    return np.array(cells, object if dtype == "string" else dtype)


def _strings(binary: memoryview) -> Iterator[str]:
    """Read texts, each after its length in four bytes."""
    start = 0
    while start < len(binary):
        stop = start + 4 + int.from_bytes(binary[start : start + 4], "little")
        if stop > len(binary):
            raise ValueError("a text is cut short")
        yield str(binary[start + 4 : stop], "utf-8")
        start = stop


def _conformed(name: str, values: np.ndarray, declared: Mapping[str, Any]) -> np.ndarray:
    """Bring a tensor to the declared type and shape, where that changes no value."""
    shape, dtype = (
        declared["shape"],
        np.dtype(object if declared["type"] == "string" else declared["type"]),
    )
    if values.ndim == len(shape) + 1 and values.shape[-1] == 1:  # Many clients send columns so.
        values = values[..., 0]
    sizes = zip(shape, values.shape, strict=False)
    fits = values.ndim == len(shape) and all(a == b or not isinstance(a, int) for a, b in sizes)
    is_number = dtype.kind == "f" and values.dtype != object
    if not fits or not (is_number or values.dtype == dtype):
        wanted = _described(declared)
        raise RefusalError(
            400, f"The input {name!r} must be {wanted['datatype']} of shape {wanted['shape']}."
        )
    if is_number and np.isinf(values := values.astype(dtype)).any():
        raise RefusalError(400, f"The input {name!r} holds an infinite value.")
    return values


def _response(name: str, asked: _Inference, outputs: Tensors) -> Response:
    all_binary = (asked.parameters or {}).get("binary_data_output", False)
    described, blobs = [], []
    for wanted in asked.outputs or map(_WantedTensor, outputs):
        values, parameters = outputs[wanted.name], wanted.parameters or {}
        if parameters.get("classification"):
            raise RefusalError(400, "The classification extension is not supported. Read `label`.")
        datatype = "BYTES" if values.dtype == object else _NAMES[values.dtype.name]
        tensor: dict[str, Any] = {"name": wanted.name, "datatype": datatype, "shape": values.shape}
        if parameters.get("binary_data", all_binary):
            blobs.append(_binary(values))
            described.append(tensor | {"parameters": {"binary_data_size": len(blobs[-1])}})
        else:
            described.append(tensor | {"data": values.ravel().tolist()})
    answer = {"model_name": name, "model_version": "1", "id": asked.id or "", "outputs": described}
    if not blobs:
        return json_response(answer)
    header = msgspec.json.encode(answer)
    content = b"".join([header, *blobs])
    return Response(content, 200, {_HEADER: str(len(header))}, "application/octet-stream")


def _binary(values: np.ndarray) -> bytes:
    if values.dtype != object:
        return values.astype(values.dtype.newbyteorder("<")).tobytes()
    texts = (text.encode() for text in values.flat)
    return b"".join(len(text).to_bytes(4, "little") + text for text in texts)
