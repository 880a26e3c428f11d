import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from onnx import numpy_helper

from wingspan.nets import NetClassifier, NetRegressor, pretrained
from wingspan.workflow.candidates import net_transfer, temporal


@pytest.mark.parametrize("rows", [3, 7, 201, 1500])
def test_a_tables_scaler_holds_no_rows_value(rows):
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=(rows, 6)), axis=0)  # Each row has one rank in every column.
    if rows > 3:
        x[:-1, 5], x[-1, 5] = 0, 123.456  # Its quartiles meet.
    scaler = NetRegressor(width=4, epochs=1, early_stopping=False).fit(x, x[:, 0]).network_.scaler
    centre, inverse, starts, slopes = (
        each.double().numpy()
        for each in (scaler.centre, scaler.inverse, scaler.starts, scaler.steepness)
    )
    readable = [[centre[j], centre[j] + 2 / inverse[j]] for j in range(6)]
    for i, j in enumerate(scaler.binned.tolist()):
        used = slopes[i] > 0
        knots = np.r_[starts[i, used], starts[i, used] + 1 / slopes[i, used]]
        readable[j] += list(knots / inverse[j] + centre[j])
    for column, values in zip(x.T, readable, strict=True):
        assert np.abs(column[column != 0, None] - values).min() > 1e-6


@pytest.mark.parametrize("architecture", ["mlp", "cnn", "vit"])
def test_no_weight_of_an_image_network_resembles_an_example(architecture):
    x = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 1), np.uint8)
    net = NetClassifier(architecture, width=16, epochs=2).fit(x, np.arange(12) % 2)
    stored = [numpy_helper.to_array(each) for each in net.to_onnx().graph.initializer]
    stored += [each.numpy() for each in net.get_weights().tensors("module").values()]
    flat = np.concatenate([form.ravel() for each in stored for form in (each, each.T)])
    runs = np.lib.stride_tricks.sliding_window_view(flat.astype(float), 64)
    runs = runs - runs.mean(axis=1, keepdims=True)
    examples = x.reshape(12, 64) - x.mean(axis=(1, 2))
    norms = np.outer(np.linalg.norm(runs, axis=1), np.linalg.norm(examples, axis=1))
    assert np.abs(runs @ examples.T / (norms + 1e-12)).max() < 0.8


def test_an_exported_module_names_no_source_file(blobs, linear):
    graph = NetClassifier(linear(4, 3), epochs=1).fit(*blobs).to_onnx().SerializeToString()
    assert b".py" not in graph


def test_a_download_sends_no_telemetry_and_leaves_the_hubs_settings(tmp_path):
    pytest.importorskip("timm")
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path, self.headers["User-Agent"]))
            self.send_response(200)
            for header in [("ETag", '"a"'), ("X-Repo-Commit", "0" * 40), ("Content-Length", "2")]:
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

        do_POST = do_GET

    code = (
        "import json; from huggingface_hub import constants; from wingspan.nets import pretrained\n"
        "for _ in range(2): pretrained.download('resnet18.a1_in1k')\n"
        "print(json.dumps([constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET]))"
    )
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        opt_outs = ("HF_", "DO_NOT_TRACK", "DISABLE_TELEMETRY")
        env = {name: value for name, value in os.environ.items() if not name.startswith(opt_outs)}
        env |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True)
        server.shutdown()
    assert json.loads(result.stdout) == [False, False], result.stderr
    file = "/timm/resnet18.a1_in1k/resolve/main/model.safetensors"
    assert {path for _, path, _ in requests} == {"/", file}  # "/" tests that the hub is in reach.
    assert [request[:2] for request in requests if request[0] != "HEAD"] == [("GET", file)]
    assert not any("torch" in agent for *_, agent in requests)


def test_the_default_backbones_allow_commercial_use():
    pytest.importorskip("timm")
    for name in (
        net_transfer.TO_FREEZE,
        net_transfer.TO_TUNE,
        net_transfer.TO_BLEND,
        temporal._BACKBONE,
    ):
        assert pretrained.configuration(name).license == "apache-2.0"
