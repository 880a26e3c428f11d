"""Real workers, in processes of their own, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import OptionError
from wingspan.workflow.search import cluster as clusters

LINEAR = {"target": "bought", "model": "logistic", "drop": ["spend", "size"]}
SEARCH = {"target": "bought", "drop": "spend", "budget": 1000}


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def executed(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_a_search_is_spread_and_its_data_is_sent_once_to_each(client, make_shop, monkeypatch):
    sent, scatter, before = [], type(client).scatter, executed(client)
    monkeypatch.setattr(
        type(client), "scatter", lambda *a, **k: sent.extend(a[2]) or scatter(*a, **k)
    )
    spread = wingspan.fit(make_shop(80), scheduler=client.scheduler.address, **SEARCH)
    assert sorted(sent) == sorted(before)
    assert all(count > before[worker] + 2 for worker, count in executed(client).items())
    assert spread.content.graph == wingspan.fit(make_shop(80), jobs=1, **SEARCH).content.graph


@pytest.mark.usefixtures("little_memory")
def test_chunks_are_summed_by_the_workers(client, parts):
    (frame, folder), before = parts("parquet"), executed(client)
    spread = wingspan.fit(folder, scheduler=client.scheduler.address, **LINEAR)
    assert all(count > before[worker] + 10 for worker, count in executed(client).items())
    expected = wingspan.fit(folder, **LINEAR).predict_proba(frame)
    np.testing.assert_allclose(spread.predict_proba(frame), expected, atol=1e-9)


@pytest.mark.usefixtures("little_memory")
def test_trees_are_grown_by_the_workers(client, parts, caplog):
    frame, folder = parts("parquet")
    for path in folder.iterdir():  # Weights count only in relation to each other.
        pd.read_parquet(path).assign(w=1e-6).to_parquet(path)
    options = {"target": "size", "model": "trees", "drop": ["spend", "bought"], "weight": "w"}
    spread = wingspan.fit(folder, scheduler=client.scheduler.address, **options)
    assert "could not grow" not in caplog.text
    assert spread.summary["rows"] > 3800
    alone = wingspan.fit(folder, **options)
    assert spread.summary["score"] == pytest.approx(alone.summary["score"], rel=0.25)
    assert np.mean(spread.predict(frame) == alone.predict(frame)) > 0.92  # The files are sorted.


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("step", ["fold 2", "pass 3"])
def test_a_killed_worker_does_not_change_the_model(step, client, parts, make_shop):
    client.wait_for_workers(2)
    victims = [next(iter(client.run(os.getpid).values()))]
    data, options = (make_shop(80), SEARCH) if "fold" in step else (parts("csv")[1], LINEAR)

    def progress(share, name):
        if step in name and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    model = wingspan.fit(data, scheduler=client.scheduler.address, progress=progress, **options)
    assert (victims, model.summary["failures"]) == ([], {})
    assert model.summary["score"] == pytest.approx(wingspan.fit(data, **options).summary["score"])


def test_an_unreachable_scheduler_is_an_error_before_any_reading(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(clusters, "PATIENCE", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(OptionError, match=f"no Dask scheduler answers at '{address}'"):
            wingspan.fit("absent.csv", "y", scheduler=address)


def torchrun(line, folder):
    start = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --local-addr 127.0.0.1"
    words = f"{start} --rdzv-endpoint 127.0.0.1:0 -m wingspan fit {line}".split()
    return subprocess.run(
        [sys.executable, *words], cwd=folder, capture_output=True, text=True, timeout=200
    )


@pytest.mark.parametrize(("name", "kind"), [("cnn", "image"), ("tcn", "series")])
def test_two_ranks_match_one_process(name, kind, tmp_path):
    pytest.importorskip("torch")
    y = np.arange(45) % 3
    x = np.random.default_rng(0).normal(y[:, None, None], 2, (45, 8, 8))
    np.savez(tmp_path / "data.npz", x=x, y=y)
    settings = {"width": 8, "epochs": 3, "batch_size": 16, "optimizer": "momentum"}
    line = f"data.npz --model {name} --kind {kind} --budget 1000 --json -o m.wing "
    run = torchrun(line + " ".join(f"--set {k}={v}" for k, v in settings.items()), tmp_path)
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("Saved m.wing") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "m.html", "m.wing"]

    alone = wingspan.fit(x, y, model=name, kind=kind, set=settings, budget=1000, jobs=1)
    assert json.loads(run.stdout)["score"] == pytest.approx(alone.summary["score"], abs=1e-4)
    together = wingspan.load(tmp_path / "m.wing")
    np.testing.assert_allclose(together.predict_proba(x), alone.predict_proba(x), atol=1e-4)


def test_a_mistake_ends_every_rank_with_its_message(tmp_path):
    pytest.importorskip("torch")
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).random((20, 8, 8)), y=[0, 1] * 10)
    run = torchrun("data.npz --model cnn --set epochs=-1 -o m.wing", tmp_path)
    assert run.returncode
    assert "Error: epochs must be" in run.stderr
    assert "wingspan/workflow" not in run.stderr


def test_no_task_waits_for_a_paused_worker(client, make_shop):
    def pause(dask_worker, is_paused):
        from distributed.core import Status

        dask_worker.memory_manager.memory_pause_fraction = False  # Or it would soon go on.
        dask_worker.status = Status.paused if is_paused else Status.running

    client.wait_for_workers(2)
    victim, steps = next(iter(executed(client))), []

    def progress(share, step):
        steps.append(step)
        if len(steps) == 3:
            client.run(pause, is_paused=True, workers=[victim])

    options = SEARCH | {"model": "logistic", "scheduler": client.scheduler.address}
    try:
        model = wingspan.fit(make_shop(80), progress=progress, **options)
    finally:
        client.run(pause, is_paused=False, workers=[victim])
    assert (model.summary["split"]["folds"], model.summary["failures"]) == (5, {})
