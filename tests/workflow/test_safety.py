"""A fit keeps to its budget, loses no work, and leaves its process as it found it."""

import gzip
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import wingspan
from wingspan import pacing
from wingspan.data.table.source import measure
from wingspan.errors import DataError, OptionError
from wingspan.linear import LogisticClassifier
from wingspan.runtime import open_session
from wingspan.trees import ForestClassifier, boosting
from wingspan.workflow.search import fold_runner

QUICK = {"target": "bought", "model": "logistic"}
posix = pytest.mark.skipif(os.name == "nt", reason="It needs POSIX signals or CPU affinity.")


def python(program, **options):
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_a_second_fit_to_one_output_is_refused(shop, tmp_path):
    options, refusals = QUICK | {"output": tmp_path / "m.wing", "report": False}, []

    def intrude(share, step):
        if step == "finishing":
            kept = sorted(tmp_path.rglob("*"))
            with pytest.raises(OptionError, match="Another fit is writing") as refusal:
                wingspan.fit(shop, **options)
            refusals.append((refusal, sorted(tmp_path.rglob("*")) == kept))

    wingspan.fit(shop, progress=intrude, **options)
    assert [is_intact for _, is_intact in refusals] == [True]
    assert [path.name for path in tmp_path.iterdir()] == ["m.wing"]


@posix
def test_sigterm_keeps_the_model_and_removes_piped_data(make_shop, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    line = "-m wingspan fit - --target bought --drop spend --jobs 1 --budget 1000 -o m.wing"
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        [sys.executable, *line.split()], cwd=tmp_path, env=environment, stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(make_shop(3000).to_csv(index=False).encode())
        process.stdin.close()
        while process.poll() is None and not list(tmp_path.glob("*/*.fit")):
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert wingspan.load(tmp_path / "m.wing").summary["interrupted"]
    assert not [*scratch.rglob("*.csv"), *tmp_path.rglob("*.part")]


def test_an_abandoned_job_stops(shop, monkeypatch):
    ended = threading.Event()

    def endless(*_, **__):
        while not pacing.is_stopped():
            time.sleep(0.01)
        ended.set()

    monkeypatch.setattr(ForestClassifier, "fit", endless)
    model = wingspan.fit(shop, "bought", budget=4, jobs=3)
    assert "forest" not in [entry["model"] for entry in model.summary["leaderboard"]]
    assert ended.wait(5)


def test_a_file_that_a_table_lists_is_never_replaced(tmp_path):
    for i in range(6):
        Image.new("L", (8, 8), 40 * i).save(tmp_path / f"{i}.png")
    table = tmp_path / "labels.csv"
    pd.DataFrame({"file": [f"{i}.png" for i in range(6)], "y": list("ababab")}).to_csv(
        table, index=False
    )
    before = (tmp_path / "3.png").read_bytes()
    model = wingspan.load(os.path.join(os.path.dirname(__file__), "../model/saved/v1-image.wing"))  # noqa: PTH118, PTH120
    with pytest.raises(OptionError, match="would replace an input"):
        wingspan.fit(table, "y", output=tmp_path / "3.png")
    with pytest.raises(OptionError, match="would replace an input"):
        model.write_predictions(table, tmp_path / "3.png")
    assert (tmp_path / "3.png").read_bytes() == before
    for named in (table, [tmp_path / "3.png"], pd.read_csv(table)):
        with pytest.raises(DataError, match="as a path|call `predict`"):  # noqa: RUF043
            model.infer(named)


def test_a_file_that_is_piped_in_is_never_replaced(cli, shop, write, monkeypatch):
    path = write(shop)
    with path.open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        status, _, message = cli("fit - --target bought -o table.csv")
    assert (status, "would replace the input" in message) == (2, True)
    assert len(pd.read_csv(path)) == len(shop)


def test_reports_replace_only_reports_of_the_same_model(shop, tmp_path):
    own = [tmp_path / "m.html", tmp_path / "m.wing.report.html"]
    for path in own:
        path.write_text("mine")
    wingspan.fit(shop, output=tmp_path / "m.wing", **QUICK)
    assert len(list(tmp_path.glob("*.html"))) == 3
    wingspan.fit(shop, output=tmp_path / "m.wing", report=False, **QUICK)
    assert {path: path.read_text() for path in tmp_path.glob("*.html")} == dict.fromkeys(
        own, "mine"
    )


@posix
def test_the_process_is_left_as_it_was(shop, write):
    program = f"""
import os
os.sched_setaffinity(0, {{min(os.sched_getaffinity(0))}})
import csv, multiprocessing, random, warnings
from concurrent.futures import ThreadPoolExecutor
import lightgbm, numpy, threadpoolctl, wingspan.workflow

def state():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    method, limit = multiprocessing.get_start_method(allow_none=True), csv.field_size_limit()
    drawn = random.getstate(), numpy.random.get_state()[2]
    return pools, list(warnings.filters), limit, method, *drawn

threadpoolctl.threadpool_limits(3, "blas")
before = state()
with ThreadPoolExecutor(3) as pool:
    list(pool.map(lambda s: wingspan.fit({str(write(shop))!r}, "bought", budget=s), [1, 3, 2]))
print([a == b for a, b in zip(before, state())])
print(len({{frozenset(os.sched_getaffinity(int(task))) for task in os.listdir("/proc/self/task")}}))
"""
    assert python(program).splitlines() == [str([True] * 6), "1"]


def test_loading_needs_no_writable_folder(shop, tmp_path, monkeypatch):
    wingspan.fit(shop, **QUICK).save(tmp_path / "m.wing")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert len(wingspan.load(tmp_path / "m.wing", threads=1).predict(shop)) == len(shop)


def test_a_coarse_clock_divides_nothing_by_zero(monkeypatch):
    monkeypatch.setattr(fold_runner, "perf_counter", lambda: 1.0)
    monkeypatch.setattr(fold_runner, "_PILOT_ROWS", 20)
    x = np.random.default_rng(0).normal(size=(200, 1))
    assert wingspan.fit(x, x[:, 0] > 0, model="logistic").summary["score"] < 0.3


def test_the_search_goes_on_without_lightgbm(shop, monkeypatch, caplog):
    def fail():
        raise wingspan.WingspanError("Run `brew install libomp`.")

    monkeypatch.setattr(boosting, "require_lightgbm", fail)
    summary = wingspan.fit(shop, "bought", budget=3).summary
    assert not [entry for entry in summary["leaderboard"] if "trees" in entry["model"]]
    assert (summary["failures"], caplog.text.count("libomp")) == ({}, 1)


def test_only_the_final_fit_is_exported(shop, tmp_path, monkeypatch):
    calls, export = [], LogisticClassifier.to_onnx
    monkeypatch.setattr(LogisticClassifier, "to_onnx", lambda self: calls.append(1) or export(self))
    wingspan.fit(shop, output=tmp_path / "m.wing", **QUICK)
    assert len(calls) == 1


def test_memory_does_not_grow_with_rows_times_classes():
    rng = np.random.default_rng(0)
    centres, y = rng.normal(0, 9, (400, 6)), np.arange(1600) % 400
    model = wingspan.fit(
        centres[y] + rng.normal(size=(1600, 6)), y, model="gaussian", task="classification"
    )
    new = np.tile(centres, (75, 1))
    tracemalloc.start()
    labels = model.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.mean(labels == np.arange(len(new)) % 400) > 0.95
    assert peak < len(new) * 400 * 8 / 4


@pytest.mark.parametrize("model", ["logistic", "additive", "forest", "trees", "dense"])
def test_the_unit_of_a_column_does_not_matter(model):
    y = np.arange(200) % 2
    frame = pd.DataFrame({"a": y * 1e-200, "b": np.random.default_rng(0).normal(size=200)})
    assert (wingspan.fit(frame, y, model=model).predict(frame) == y).all()


def test_a_gzip_file_is_sized_by_its_content(make_shop, tmp_path):
    text = make_shop(40_000).to_csv(index=False).encode()
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text, 1))
    [whole] = measure(tmp_path / "t.csv.gz")
    assert whole.rows == pytest.approx(40_000, rel=0.15)


def test_one_call_gives_the_whole_answer(make_shop, caplog):
    frame = make_shop(200).drop(columns="bought")
    model = wingspan.fit(frame, "spend", model="least-squares")
    new = frame[:3].assign(city="Oslo")
    caplog.clear()
    answer = model.infer(new.to_dict("records"))
    assert not caplog.records
    assert ["Oslo" in message for message in answer.warnings] == [True]
    np.testing.assert_array_equal(answer.value, model.predict(new))
    np.testing.assert_array_equal([answer.low, answer.high], model.predict_interval(new))


def test_an_export_takes_not_a_time_for_a_missing_date(make_shop, tmp_path):
    frame = make_shop(100)[["day", "spend"]]
    model = wingspan.fit(frame, "spend", model="least-squares")
    model.export(tmp_path / "m.onnx")
    days = np.array(["2021-03-01", "NaT"], "datetime64[s]")
    session = open_session((tmp_path / "m.onnx").read_bytes())
    [exported] = session.run(["prediction"], {"day": days.astype(float)})
    np.testing.assert_allclose(exported, model.predict(pd.DataFrame({"day": days})))
