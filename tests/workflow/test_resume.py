import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import wingspan
from wingspan.errors import OptionError
from wingspan.workflow.search.fold_runner import FoldRunner

OPTIONS = {"target": "bought", "budget": 1000, "jobs": 1, "report": False}


class KilledError(BaseException):
    pass


def at_step(number, action):
    """A `progress` that acts as that job is about to start."""
    steps = []

    def progress(share, step):
        steps.append(step)
        if len(steps) == number + 1:
            action()

    return progress


def kill():
    raise KilledError


@pytest.fixture
def performed(monkeypatch):
    keys, perform = [], FoldRunner.perform
    monkeypatch.setattr(
        FoldRunner, "perform", lambda s, job: keys.append(job.key) or perform(s, job)
    )
    return keys


def test_a_resumed_run_repeats_no_fit_and_ends_as_an_unbroken_one(make_shop, tmp_path, performed):
    data, path = make_shop(80).drop(columns="spend"), tmp_path / "m.wing"
    whole = wingspan.fit(data, **OPTIONS)
    jobs = sorted(performed)
    performed.clear()
    with pytest.raises(KilledError):
        wingspan.fit(data, output=path, progress=at_step(8, kill), **OPTIONS)
    assert (len(performed), path.exists()) == (7, False)
    wingspan.fit(data, output=path, resume=True, **OPTIONS)
    assert sorted(performed) == jobs
    assert wingspan.load(path).content.graph == whole.content.graph
    assert list(tmp_path.iterdir()) == [path]


def test_resuming_is_refused_after_a_change(shop, tmp_path):
    options = OPTIONS | {"model": "logistic", "output": tmp_path / "m.wing"}
    with pytest.raises(KilledError):
        wingspan.fit(shop, progress=at_step(3, kill), **options)
    kept = sorted(tmp_path.rglob("*"))
    with pytest.raises(OptionError, match="--seed was 0 and is 1"):
        wingspan.fit(shop, resume=True, seed=1, **options)
    with pytest.raises(OptionError, match="the data has changed"):
        wingspan.fit(shop.assign(price=[0.5, *shop.price[1:]]), resume=True, **options)
    assert sorted(tmp_path.rglob("*")) == kept


def test_ctrl_c_saves_the_best_so_far(shop, tmp_path):
    interrupt = at_step(4, lambda: signal.raise_signal(signal.SIGINT))
    wingspan.fit(shop, output=tmp_path / "m.wing", progress=interrupt, **OPTIONS)
    model = wingspan.load(tmp_path / "m.wing")
    assert model.summary["interrupted"]
    assert len(model.summary["leaderboard"]) <= 3
    assert np.mean(model.predict(shop) == shop.bought) > 0.8
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("kind", ["image", "series"])
def test_a_network_goes_on_from_its_last_epoch(kind, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from wingspan.nets import checkpoint
    from wingspan.nets.stepping import Stepper

    y, steps, step = np.arange(40) % 2, [], Stepper.__call__
    x = np.random.default_rng(0).normal(y[:, None, None], 1, (40, 8, 8))
    options = {"model": "cnn" if kind == "image" else "tcn", "kind": kind, "budget": 1000}
    options |= {"set": {"width": 8, "epochs": 4, "batch_size": 16}, "jobs": 1, "report": False}
    last = None

    def counted(*arguments):
        steps.append(len(steps) == last and kill())
        return step(*arguments)

    monkeypatch.setattr(Stepper, "__call__", counted)
    monkeypatch.setattr(checkpoint, "_PATIENCE", 0)  # Such short epochs are not worth saving.
    whole, total = wingspan.fit(x, y, **options), len(steps)
    assert "validation_loss" in whole.summary["training_curve"]["points"][-1]
    last = total + 8 + 4  # Two epochs into the second fold.
    with pytest.raises(KilledError):
        wingspan.fit(x, y, output=tmp_path / "m.wing", **options)
    last = None
    resumed = wingspan.fit(x, y, output=tmp_path / "m.wing", resume=True, **options)
    assert len(steps) == 2 * total
    np.testing.assert_array_equal(resumed.predict_proba(x), whole.predict_proba(x))


@pytest.mark.skipif(os.name == "nt", reason="It sends POSIX signals.")
def test_the_command_is_killed_then_interrupted_then_finishes(make_shop, write, tmp_path):
    write(make_shop(80).drop(columns="spend"))
    line = "-m wingspan fit table.csv --target bought --jobs 1 --budget 1000 --resume -o m.wing"
    for count, how, status in [(2, signal.SIGKILL, -9), (6, signal.SIGINT, 130), (0, None, 0)]:
        with subprocess.Popen([sys.executable, *line.split()], cwd=tmp_path) as process:
            while how and process.poll() is None and len(list(tmp_path.glob("*/*.fit"))) < count:
                time.sleep(0.005)
            if how:
                process.send_signal(how)
        assert process.returncode == status
        if status >= 0:
            assert wingspan.load(tmp_path / "m.wing").summary["interrupted"] == bool(status)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.html", "m.wing", "table.csv"]


def test_a_damaged_fit_is_done_again(shop, tmp_path):
    options = OPTIONS | {"model": "trees", "set": {"num_leaves": np.int64(4)}}
    with pytest.raises(KilledError):
        wingspan.fit(shop, output=tmp_path / "m.wing", progress=at_step(3, kill), **options)
    next(tmp_path.glob("*/*.fit")).write_bytes(b"damaged")
    resumed = wingspan.fit(shop, output=tmp_path / "m.wing", resume=True, **options)
    assert resumed.content.graph == wingspan.fit(shop, **options).content.graph


@pytest.mark.usefixtures("little_memory")
def test_a_change_outside_the_sample_is_a_change(parts, tmp_path):
    folder = parts("csv")[1]
    options = OPTIONS | {"model": "logistic", "drop": ["spend", "size"], "output": tmp_path / "m"}
    with pytest.raises(KilledError):
        wingspan.fit(folder, progress=lambda _, step: step == "finishing" and kill(), **options)
    (folder / "part-4.csv").touch()
    with pytest.raises(OptionError, match="the data has changed"):
        wingspan.fit(folder, resume=True, **options)
