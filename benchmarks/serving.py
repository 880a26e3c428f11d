"""The server under load, on loopback: beside a FastAPI handler, for a long time, and with streams.

Usage: python benchmarks/serving.py requests|soak|streams [MODEL.wing] [SECONDS]
Without a model, one is fitted with default options: on Adult, or for streams on har-continuous.
The load comes from this process, which shares the cores with the server.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import uvloop
from websockets.frames import Frame, Opcode

import wingspan

DATA = Path(os.environ["WINGSPAN_DATA"])
CONNECTIONS, STREAMS, RATE = 64, 500, 50


def fastapi_app():
    from fastapi import FastAPI

    app, model = FastAPI(), wingspan.load(os.environ["MODEL"])

    @app.post("/predict")
    def predict(records: list[dict]):
        return model.predict(records).tolist()

    return app


@contextmanager
def server(model, is_peer=False):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ours = ["wingspan", "serve", model]
    peer = ["uvicorn", "serving:fastapi_app", "--factory", "--app-dir", str(Path(__file__).parent)]
    command = [sys.executable, "-m", *([*peer, "--no-access-log"] if is_peer else ours)]
    environment = os.environ | {"MODEL": model}
    with subprocess.Popen(
        [*command, "--port", str(port)], env=environment, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield process, port
        finally:
            process.terminate()


def usage(process):
    """Return its CPU seconds and resident megabytes."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / 100, int(fields[23]) * 4096 / 1e6


async def load(port, names, seconds):
    """Keep every connection busy with requests of one row. Return the times, and the failures."""
    rows = pd.read_csv(DATA / "adult/train.csv.gz", header=None, skipinitialspace=True, nrows=2000)
    rows.columns = names
    bodies = (json.dumps([row]).encode() for row in rows.to_dict("records"))
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    requests = [head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies]
    end, times, failures = time.monotonic() + seconds, [], []

    async def client(turn):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.monotonic()) < end:
            writer.write(requests[(turn := turn + CONNECTIONS + 1) % len(requests)])
            header = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(header.partition(b"content-length: ")[2].split(b"\r")[0]))
            (times if header.startswith(b"HTTP/1.1 200") else failures).append(
                time.monotonic() - started
            )
        writer.close()

    await asyncio.gather(*map(client, range(CONNECTIONS)))
    return np.array(times), len(failures)


def requests(model, seconds=15):
    rates, names = [], list(wingspan.load(model).inspect()["inputs"])
    for is_peer in (False, True):
        with server(model, is_peer) as (_, port):
            uvloop.run(load(port, names, 2))
            times, failures = uvloop.run(load(port, names, seconds))
        rates.append(len(times) / seconds)
        median, slow = 1e3 * np.quantile(times, [0.5, 0.99])
        name = "FastAPI" if is_peer else "Wingspan"
        print(
            f"{name}: {rates[-1]:,.0f} a second, {failures} failed;",
            f"median {median:.1f} ms, 99% {slow:.1f} ms",
        )
    print(f"Ratio: {rates[0] / rates[1]:.1f}")


def soak(model, seconds=600):
    names = list(wingspan.load(model).inspect()["inputs"])
    with server(model) as (process, port):
        for part in range(1, 11):
            times, failures = uvloop.run(load(port, names, seconds / 10))
            print(
                f"{part * seconds // 10} s: {len(times):,} answered, {failures} failed,",
                f"{usage(process)[1]:.0f} MB",
            )


class Sensor(asyncio.Protocol):
    """The least of a WebSocket client, so that the server gets most of the cores."""

    def connection_made(self, transport):
        self.transport, self.answers, self.opened = transport, 0, asyncio.Event()
        transport.write(
            b"GET /stream HTTP/1.1\r\nHost: localhost\r\n"
            b"Upgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
        )

    def data_received(self, data):
        self.opened.set()
        self.answers += data.count(b'{"index"')
        if (ping := data.find(b"\x89\x04")) >= 0:
            self.transport.write(Frame(Opcode.PONG, data[ping + 2 : ping + 6]).serialize(mask=True))


async def stream_load(process, port, names, seconds):
    samples = pd.read_csv(next((DATA / "har-continuous").rglob("*.csv*")), nrows=5000)[names]
    frames = [
        Frame(Opcode.TEXT, json.dumps(row).encode()).serialize(mask=True)
        for row in samples.to_numpy().tolist()
    ]
    loop, sensors = asyncio.get_running_loop(), []
    for _ in range(STREAMS):
        sensors.append(sensor := (await loop.create_connection(Sensor, "127.0.0.1", port))[1])
        await sensor.opened.wait()
        sensor.transport.write(frames[0])
    while min(sensor.answers for sensor in sensors) < 1:
        await asyncio.sleep(0.1)
    own = time.process_time()
    started, before, lags = time.monotonic(), usage(process)[0], []
    for tick in range(1, seconds * RATE):
        await asyncio.sleep(max(0, started + tick / RATE - time.monotonic()))
        due = (time.monotonic() - started) * RATE
        lags.append((due - min(sensor.answers for sensor in sensors)) / RATE)
        for k, sensor in enumerate(sensors):
            sensor.transport.write(frames[(tick + 7 * k) % len(frames)])
    busy, memory = (usage(process)[0] - before) / (time.monotonic() - started), usage(process)[1]
    print(
        f"{STREAMS} streams at {RATE} Hz: the slowest lags by {np.median(lags):.3f} s as a rule, "
        f"{max(lags):.3f} s at most and {lags[-1]:.3f} s at the end; "
        f"{busy:.0%} of a core, {memory:.0f} MB; the client took {time.process_time() - own:.1f} s"
    )


def streams(model, seconds=30):
    with server(model) as (process, port):
        uvloop.run(stream_load(process, port, wingspan.load(model).content.schema.names, seconds))


if __name__ == "__main__":
    part, *given = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        model = given[0] if given else f"{folder}/model.wing"
        if not given and part == "streams":
            roles = {"group": "subject", "time": "time_s"}
            wingspan.fit(DATA / "har-continuous", "activity", budget=120, output=model, **roles)
        elif not given:
            wingspan.fit(DATA / "adult/train.csv.gz", "last", output=model)
        {"requests": requests, "soak": soak, "streams": streams}[part](model, *map(int, given[1:]))
