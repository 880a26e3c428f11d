"""The server, as a process on loopback, against the models' own `predict`."""

import http.client
import io
import json
import shutil
import signal
import socket
import time
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import urllib3
from PIL import Image
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import wingspan

SAVED = Path(__file__).parents[1] / "model" / "saved"
OLD = ["v1-image", "v1-video", "v1-series", "v1-volume"]
ROW = {"day": "2021-03-01", "price": 1200, "stock": 50, "city": "Köln", "branch": "007"}
POOL = urllib3.PoolManager(maxsize=16, retries=False)


@pytest.fixture(scope="module")
def address(folder, running):
    models = [*folder.glob("*.wing"), *(SAVED / f"{name}.wing" for name in OLD)]
    with running(*models, "--max-rows", 500, "--max-body", 2_000_000) as (_, address):
        yield address


@pytest.fixture
def post(address):
    def post(path, records=None, **more):
        more |= {} if records is None else {"body": json.dumps(records)}
        answer = POOL.request("POST", f"http://{address}/models/{path}", **more)
        return answer.status, answer.json()

    return post


def written(model, data):
    wingspan.load(model).write_predictions(data, out := io.StringIO())
    return pd.read_csv(io.StringIO(out.getvalue()))


@pytest.mark.parametrize("name", ["shop", "spend"])
@pytest.mark.parametrize("rows", [1, 3, 60])
def test_records_get_the_columns_of_predict(post, folder, make_shop, name, rows):
    table = make_shop(60, seed=1).head(rows)
    table.loc[0, "price"] = np.nan
    status, answers = post(f"{name}/predict", table.to_dict("records"))
    assert status == 200
    pd.testing.assert_frame_equal(pd.DataFrame(answers), written(folder / f"{name}.wing", table))


def test_concurrent_requests_keep_their_own_answers_and_warnings(post, folder):
    records = [ROW | {"price": 40 * i} for i in range(100)]
    records[7]["city"], records[8]["price"], records[9]["price"] = "Oslo", 1e9, "dear"
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda record: post("shop/predict", [record]), records))
    status, refusal = found.pop(9)
    assert (status, "'price'" in refusal["error"]) == (422, True)
    del records[9]
    expected = wingspan.load(folder / "shop.wing").predict_proba(records)[:, 1]
    np.testing.assert_allclose([answer["proba_yes"] for _, [answer] in found], expected)
    for answers in ([each for _, [each] in found], post("shop/predict", records[:12])[1]):
        warned = {i: each["warnings"] for i, each in enumerate(answers) if "warnings" in each}
        assert "'Oslo'" in warned[7][0]
        assert "'price' lies far outside" in warned[8][0]
        assert not any("Oslo" in " ".join(each) for i, each in warned.items() if i != 7)


def test_a_drifted_batch_is_refused_unless_allowed(post):
    records = [ROW | {"price": 1e6 + i} for i in range(20)]
    status, refusal = post("shop/predict", records)
    assert (status, "allow_drift=true" in refusal["error"]) == (422, True)
    assert all(each["warnings"] for each in post("shop/predict?allow_drift=true", records)[1])


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("[{", 400, "not JSON"),
        ("[" * 9999, 400, "not JSON"),
        ("[]", 422, "no records"),
        ('"table.csv"', 422, "item 1"),
        (json.dumps([{"price": 1}]), 422, "'city'"),
        (json.dumps([ROW | {"city": ["a"]}]), 422, "'city'"),
        (json.dumps([ROW | {"day": "soon"}]), 422, "'day'"),
        (json.dumps([ROW | {"price": float("inf")}]), 422, "'price'"),
        (json.dumps([ROW | {"price": 10**400}]), 422, "'price'"),
        (json.dumps([ROW | {"city": "\ud800"}]), 422, "'city'"),
        (json.dumps([ROW, {"prize": 1} | dict(list(ROW.items())[2:])]), 422, "Record 2 lacks"),
        (json.dumps([ROW] * 501), 413, "501 rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_names_its_cause(post, body, status, words):
    found, refusal = post("shop/predict", body=body)
    assert (found, words in refusal["error"]) == (status, True), refusal


def test_a_large_body_is_refused_before_it_is_sent(address):
    connection = http.client.HTTPConnection(address, timeout=30)
    connection.request("POST", "/models/shop/predict", headers={"Content-Length": "3000000"})
    assert connection.getresponse().status == 413


@pytest.mark.parametrize("name", ["v1-image", "v1-video", "v1-volume", "tone"])
def test_uploads_get_the_answers_of_their_files(post, folder, name):
    model = folder / "tone.wing" if name == "tone" else SAVED / f"{name}.wing"
    home = folder if name == "tone" else SAVED / name[3:]
    paths = [
        home / each
        for each in (
            ["0.wav", "1.wav"] if name == "tone" else pd.read_csv(home / "new.csv").file[:2]
        )
    ]
    expected = written(model, paths).assign(file=[path.name for path in paths])
    status, answers = post(
        f"{name}/predict", fields=[("file", (p.name, p.read_bytes())) for p in paths]
    )
    assert status == 200, answers
    pd.testing.assert_frame_equal(
        pd.DataFrame(answers)[expected.columns], expected, check_dtype=False
    )
    [alone] = post(f"{name}/predict", body=paths[0].read_bytes())[1]
    assert alone["prediction"] == answers[0]["prediction"]
    status, refusal = post(f"{name}/predict", fields={"file": ("broken.bin", b"no such file")})
    assert (status, "broken.bin" in refusal["error"], "wingspan-" in refusal["error"]) == (
        422,
        True,
        False,
    )


def test_nothing_in_a_request_is_opened(post, folder):
    photo, clip = str(folder / "0.png"), SAVED / "video" / "0.mov"
    as_json = {"headers": {"Content-Type": "application/json"}}
    assert post("v1-image/predict", [{"file": photo}], **as_json)[0] == 415
    assert post("v1-image/predict", body=photo)[0] == 422
    assert post("mixed/predict", [{"PHOTO": photo, "size": 0}])[0] == 422
    assert post("mixed/explain", [{"photo": photo, "size": 0}])[0] == 422
    assert post("sales/forecast", {"history": str(folder / "sales.csv")})[0] == 422
    playlist = b"ffconcat version 1.0\nfile 0.mov\n"
    fields = [("file", ("a.mov", clip.read_bytes())), ("file", ("b.mov", playlist))]
    assert post("v1-video/predict", fields=fields)[0] == 422


def test_a_small_file_of_many_pixels_is_refused(post):
    Image.new("1", (8000, 8000)).save(content := io.BytesIO(), "PNG")
    status, refusal = post("v1-image/predict", body=content.getvalue())
    assert (status, "64,000,000 pixels" in refusal["error"]) == (413, True)


def test_records_name_their_uploads(post, folder):
    records = [{"photo": "a.png", "size": 0.5}, {"photo": None, "size": 0.1}]
    fields = {"records": json.dumps(records), "file": ("a.png", (folder / "1.png").read_bytes())}
    status, answers = post("mixed/predict", fields=fields)
    records[0]["photo"] = str(folder / "1.png")
    assert status == 200, answers
    expected = wingspan.load(folder / "mixed.wing").predict(records)
    np.testing.assert_allclose([each["prediction"] for each in answers], expected)


def test_explanations_and_forecasts(post, folder):
    [why] = post("shop/explain", [ROW])[1]
    assert why == pytest.approx(
        wingspan.load(folder / "shop.wing").explain([ROW]).iloc[0].to_dict()
    )
    history = pd.read_csv(folder / "sales.csv")
    found = pd.DataFrame(post("sales/forecast", {"history": history.to_dict("records")})[1])
    expected = wingspan.load(folder / "sales.wing").forecast(history)
    np.testing.assert_allclose(
        found[["step", "prediction", "low"]], expected[["step", "prediction", "low"]]
    )
    assert found.day[0].startswith("2022-04-01")
    assert post("shop/forecast", {"history": [ROW]})[0] == 422


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client(address, folder, tmp_path, binary):
    triton = pytest.importorskip("tritonclient.http")
    wingspan.load(folder / "shop.wing").export(tmp_path / "m.onnx")
    session, client = (
        onnxruntime.InferenceSession(tmp_path / "m.onnx"),
        triton.InferenceServerClient(address),
    )
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("shop")) == (
        True,
    ) * 3
    assert not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    described = client.get_model_metadata("shop")
    assert [each["name"] for each in described["inputs"]] == [
        each.name for each in session.get_inputs()
    ]
    given = {"day": [1.6e9, 1.61e9], "price": [900.0, np.nan], "stock": [5.0, 9.0]}
    given = {name: np.array(values) for name, values in given.items()}
    given |= {"city": np.array(["Köln", ""], object), "branch": np.array(["7", "010"], object)}
    inputs = [
        triton.InferInput(each["name"], [2], each["datatype"]) for each in described["inputs"]
    ]
    for each in inputs:
        each.set_data_from_numpy(given[each.name()], binary)
    wanted = (
        None
        if binary
        else [triton.InferRequestedOutput(name, False) for name in ("label", "probabilities")]
    )
    result = client.infer("shop", inputs, outputs=wanted, request_id="first")
    labels, probabilities = session.run(None, given)
    np.testing.assert_allclose(result.as_numpy("probabilities"), probabilities)
    assert result.as_numpy("label").astype(str).tolist() == labels.tolist()
    assert result.get_response()["id"] == "first"
    with pytest.raises(triton.InferenceServerException, match="lacks the input 'branch'"):
        client.infer("shop", [each for each in inputs if each.name() != "branch"])


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [3]},
        {"shape": [0]},
        {"datatype": "BYTES"},
        {"datatype": "FP9"},
        {"data": [[1], 2]},
        {"data": None},
    ],
)
def test_a_bad_tensor_gets_400(address, change):
    tensor = {"name": "price", "shape": [2], "datatype": "FP64", "data": [1, 2]} | change
    answer = POOL.request(
        "POST", f"http://{address}/v2/models/shop/infer", json={"inputs": [tensor]}
    )
    assert answer.status == 400
    assert "'price'" in answer.json()["error"] or "inputs[0]" in answer.json()["error"]


def test_each_connection_is_a_stream_of_its_own(address):
    model, table = wingspan.load(SAVED / "v1-series.wing"), pd.read_csv(SAVED / "series/new.csv")
    samples = table[model.content.schema.names].to_numpy()[:20]
    url, first, second = f"ws://{address}/models/v1-series/stream", model.stream(), model.stream()
    with connect(url) as one, connect(url) as other:
        other.send(json.dumps((-samples).tolist()))
        for sample in samples:
            one.send("[1, true, {}]" * 2)
            assert "error" in json.loads(one.recv())
            one.send(json.dumps([10**400] * len(sample)))
            assert "error" in json.loads(one.recv())
            one.send(json.dumps(sample.tolist()))
            assert json.loads(one.recv()) == first.step(sample)
            assert json.loads(other.recv()) == second.step(-sample)
    with connect(url) as named:
        for record in table.head(5).to_dict("records"):
            named.send(json.dumps(record))
        found = [json.loads(named.recv()) for _ in range(5)]
    assert found == list(model.stream().follow(SAVED / "series/new.csv"))[:5]


def test_a_recording_with_a_blank_channel_is_warned_of(post):
    table = pd.read_csv(SAVED / "series/new.csv").head(30)
    channel = wingspan.load(SAVED / "v1-series.wing").content.schema.names[0]
    _, answers = post("v1-series/predict", table.assign(**{channel: None}).to_dict("records"))
    assert f"{channel!r} is blank in every sample" in answers[0]["warnings"][0]


def test_sound_and_video_stream_too(address, folder):
    with wave.open(str(folder / "1.wav")) as sound:
        samples = sound.readframes(4000)
    expected = wingspan.load(folder / "tone.wing").stream().feed(np.frombuffer(samples, "<i2"))
    with connect(f"ws://{address}/models/tone/stream") as stream:
        stream.send(samples)
        assert [json.loads(stream.recv()) for _ in expected] == expected != []
    with connect(f"ws://{address}/models/v1-video/stream") as stream:
        stream.send((folder / "0.png").read_bytes())
        live = wingspan.load(SAVED / "v1-video.wing").stream()
        assert json.loads(stream.recv()) == live.step(Image.open(folder / "0.png"))
    with connect(f"ws://{address}/models/shop/stream") as stream:
        assert "stream" in json.loads(stream.recv())["error"]


def test_the_schema_and_the_metrics(address, post):
    paths = POOL.request("GET", f"http://{address}/openapi.json").json()["paths"]
    body = paths["/models/shop/predict"]["post"]["requestBody"]["content"]["application/json"]
    assert set(body["schema"]["items"]["required"]) == set(ROW)
    assert "/models/sales/forecast" in paths
    post("shop/predict", [ROW])
    assert post("nothing/predict", [ROW])[0] == 404
    metrics = POOL.request("GET", f"http://{address}/metrics").data.decode()
    assert 'wingspan_requests_total{model="shop",route="predict",status="200"}' in metrics
    assert "nothing" not in metrics


def test_a_page_in_a_browser_cannot_use_a_local_server(address, post):
    assert post("shop/predict", [ROW], headers={"Host": "shop.example"})[0] == 403
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{address}/models/v1-series/stream", origin="https://shop.example")


def test_another_address_needs_a_token(cli, folder):
    status, _, message = cli(f"serve {folder / 'shop.wing'} --host 0.0.0.0")
    assert (status, "--token" in message) == (2, True)


def test_a_token_a_reload_and_a_clean_stop(folder, running, tmp_path):
    shutil.copy(folder / "shop.wing", model := tmp_path / "m.wing")
    with running(model, "--token", "sesame", "--max-connections", 2) as (process, address):
        url, headers = f"http://{address}/predict", {"Authorization": "Bearer sesame"}
        assert POOL.request("GET", f"http://{address}/health").status == 200
        assert (
            POOL.request("POST", url, json=[ROW], headers={"Authorization": "Bearer x"}).status
            == 401
        )

        def answer():
            return POOL.request("POST", url, json=[ROW], headers=headers).json()[0]

        model.write_bytes(b"half a file")
        assert "goes on serving" in process.stderr.readline()
        assert "proba_yes" in answer()
        wingspan.load(folder / "spend.wing").save(model)
        while "low" not in answer():  # Every request on the way is answered.
            time.sleep(0.01)

        body, waiting = json.dumps([ROW]).encode(), []
        head = "POST /predict HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sesame\r\n"
        for _ in range(2):
            waiting.append(socket.create_connection(("127.0.0.1", int(address.split(":")[1])), 30))
            waiting[-1].sendall(
                f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode()
            )
            assert b"100 Continue" in waiting[-1].recv(100)
        assert POOL.request("POST", url, json=[ROW], headers=headers).status == 503
        process.send_signal(signal.SIGTERM)
        time.sleep(0.3)
        for each in waiting:
            with each:
                each.sendall(body)
                assert b"200 OK" in each.recv(1000)
        assert process.wait(30) == 0


def test_the_command_of_the_container_recipe(folder, running, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/deploying.md").read_text("utf-8")
    [line] = (line for line in page.splitlines() if line.startswith("CMD "))
    local = {"/models/sold.wing": folder / "shop.wing", "0.0.0.0": "127.0.0.1"}
    program, command, *arguments = (local.get(word, word) for word in json.loads(line[4:]))
    assert (program, command) == ("wingspan", "serve")
    monkeypatch.setenv("WINGSPAN_TOKEN", "sesame")
    with running(*arguments) as (_, address):
        assert POOL.request("POST", f"http://{address}/predict", json=ROW).status == 401
        headers = {"Authorization": "Bearer sesame"}
        assert (
            POOL.request("POST", f"http://{address}/predict", json=ROW, headers=headers).status
            == 200
        )
