import io
import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import av
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import wingspan
from wingspan.model.live_video import keep_up


def recording(subject):
    rng = np.random.default_rng(subject)
    state = np.repeat(["rest", "shake", "rest", "shake"], 100)
    a, b = rng.normal(0, np.where(state == "rest", 0.2, 2), (2, 400)).round(3)
    return pd.DataFrame(
        {"t": np.arange(400) / 50, "a": a, "b": b + 9, "state": state, "subject": subject}
    )


def fit_sensor(name, folder):
    settings = {"stride": 3} if name == "statistics" else {"stride": 3, "width": 16, "epochs": 15}
    train = pd.concat(map(recording, range(4)))
    options = {"group": "subject", "time": "t", "window": 24, "set": settings, "jobs": 1}
    wingspan.fit(train, "state", model=name, **options).save(folder / f"{name}.wing")
    return folder / f"{name}.wing"


@pytest.fixture(scope="module", params=["statistics", "tcn", "transformer", "gru"])
def any_sensor(request, tmp_path_factory):
    return fit_sensor(request.param, tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def sensor(tmp_path_factory):
    return fit_sensor("statistics", tmp_path_factory.mktemp("models"))


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def proba(answers):
    return np.array([list(answer["proba"].values()) for answer in answers])


def test_stream_and_predict_agree_on_every_sample(any_sensor, cli, write):
    frame = pd.concat([recording(8).drop(range(130, 150)), recording(9)]).sort_values(
        "t", kind="stable"
    )
    frame.loc[[0, 40, 41, 150], "a"] = np.nan
    write(frame)
    predicted = pd.read_csv(io.StringIO(cli(f"predict {any_sensor} table.csv")[1]))
    answers = lines(cli(f"stream {any_sensor} table.csv")[1])
    np.testing.assert_allclose(proba(answers), predicted[["proba_rest", "proba_shake"]], atol=1e-6)
    assert [answer["index"] for answer in answers] == list(range(len(frame)))
    assert [answer["time"] for answer in answers] == frame.t.tolist()
    assert np.mean(predicted.prediction.to_numpy() == frame.state) > 0.8


def test_the_exported_step_runs_in_plain_onnxruntime(any_sensor, cli):
    assert cli(f"export {any_sensor} --streaming -o step.onnx")[0] == 0
    session, frame = onnxruntime.InferenceSession("step.onnx"), recording(9)[:150]
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    samples = frame[facts["frame"]].to_numpy(np.float32)
    names = [item.name for item in session.get_inputs()[1:]]
    state = [np.zeros(i.shape, "i8" if "int" in i.type else "f4") for i in session.get_inputs()[1:]]
    answers = []
    for sample in [*[samples[0]] * (facts["first_frame_repeats"] - 1), *samples]:
        ready, y, *state = session.run(
            None, {"frame": sample[None], **dict(zip(names, state, strict=True))}
        )
        answers += [y[0]] if ready else []
    expected = wingspan.load(any_sensor).predict_proba(frame)[:: facts["stride"]]
    np.testing.assert_allclose(answers, expected, atol=1e-4)


def test_a_gap_forgets_the_past(sensor):
    live, fresh, samples = (
        wingspan.load(sensor).stream(),
        wingspan.load(sensor).stream(),
        recording(9),
    )
    for i in range(100, 150):
        live.step([samples.a[i], samples.b[i]], time=np.float64(i / 50))
    with pytest.raises(wingspan.WingspanError, match="a number for each of 'a', 'b'"):
        live.step([1, 2, 3])
    assert live.step([0.1, 9], time=60)["proba"] == fresh.step({"b": 9, "a": 0.1, "t": 0})["proba"]


def test_bad_lines_are_reported_and_the_stream_goes_on(sensor, cli, write):
    rows = recording(9).to_csv(index=False, sep=";", decimal=",").splitlines(keepends=True)
    clean = cli(f"stream {sensor} {write(recording(9))}")[1]
    rows[50:50] = ["garbage\n", "1,0;oops;9;rest;9\n", '1,0;"1;9;rest;9\n', "\n"]
    status, out, messages = cli(
        f"stream {sensor} {write('Log of today' + chr(10) + ''.join(rows))}"
    )
    assert (status, out) == (0, clean)
    assert all(f"row {number}" in messages for number in (52, 53, 54))


def test_lost_samples_and_trailing_separators_do_not_end_the_stream(sensor, cli, write):
    lossy = recording(9).drop([1, 3, 5, *range(101, 380, 2)])
    header, *rows = lossy.to_csv(index=False).splitlines()
    answers = lines(
        cli(f"stream {sensor} {write(header + chr(10) + (',' + chr(10)).join(rows))}")[1]
    )
    np.testing.assert_allclose(
        proba(answers), wingspan.load(sensor).predict_proba(lossy), atol=1e-6
    )


def test_a_far_rate_is_refused(sensor, cli, write):
    status, _, messages = cli(f"stream {sensor} {write(recording(9)[::10])}")
    assert status == 2
    assert "sampling rate too far" in messages


def test_segments_are_the_true_ones_and_those_that_evaluate_scores(sensor, cli, write):
    frame = recording(9)
    frame.loc[[30, 250], "a"] += 1.5  # Knocks, which the answers may follow for a moment.
    found = pd.DataFrame(lines(cli(f"stream {sensor} {write(frame)} --segments")[1]))
    assert found.label.tolist() == ["rest", "shake"] * 2
    assert found.start.tolist() == pytest.approx([0, 2, 4, 6], abs=0.5)
    assert found.end.tolist() == pytest.approx([*(found.start[1:] - 0.02), 7.98])
    events = json.loads(cli(f"evaluate {sensor} table.csv --json")[1])["events"]
    assert (events["found"], events["segments"], events["false_alarms"]) == (4, 4, 0)


def test_a_model_without_smoothing_gives_each_run_of_a_label(sensor, write):
    model = wingspan.Model(replace(wingspan.load(sensor).content, patience=()))
    frame = recording(9).assign(a=lambda f: f.a + 5 * (f.index % 70 == 30))
    answers = pd.DataFrame(model.stream().follow(path := write(frame)))
    runs = answers.groupby((answers.prediction != answers.prediction.shift()).cumsum())
    expected = runs.agg(
        start=("time", "first"), end=("time", "last"), label=("prediction", "first")
    )
    live = model.stream()
    assert list(live.segments(live.follow(path))) == expected.to_dict("records")


def test_interleaved_recordings_have_their_own_segments(sensor, cli, write):
    other = recording(8)[::-1].assign(t=np.arange(400) / 50)
    both = pd.concat([recording(9), other]).sort_values("t", kind="stable")
    found = pd.DataFrame(lines(cli(f"stream {sensor} {write(both)} --segments")[1]))
    labels = found.groupby("recording").label.agg(list).to_dict()
    assert labels == {"9": ["rest", "shake"] * 2, "8": ["shake", "rest"] * 2}


@pytest.mark.parametrize(("rate", "unit"), [(50, 1), (30, 1e3), (110, 1e9)])
def test_stream_and_predict_agree_on_a_faulty_clock(rate, unit, sensor, cli, write):
    rng, frame = np.random.default_rng(0), recording(9)
    times = np.arange(400) / rate + rng.normal(0, 0.3 / rate, 400) + 9 * (np.arange(400) > 300)
    frame = frame.assign(t=(times + 1.7e9) * unit)[rng.random(400) > 0.05]
    answers = lines(cli(f"stream {sensor} {write(frame)}")[1])
    predicted = wingspan.load(sensor).predict_proba("table.csv")
    np.testing.assert_allclose(proba(answers), predicted, atol=1e-6)


@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_each_row_is_answered_as_it_arrives_without_torch(ending, sensor):
    code = "import sys; sys.modules['torch'] = None; from wingspan.cli import main; main()"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
    command = [sys.executable, "-c", code, "stream", sensor, "-"]
    with subprocess.Popen(command, **pipes, text=True, bufsize=1, preexec_fn=restore) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        process.stdin.write("t,a,b\n")
        for i in range(3):
            process.stdin.write(f"{i / 50},0.1,9\n")
            assert json.loads(process.stdout.readline())["index"] == i
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            process.stdin.write("0.06,0.1,9\n")
        assert (process.stderr.read(), process.wait()) == ("", 0)
        watchdog.cancel()


@pytest.fixture
def served(tmp_path):
    """The address of a local server of the scratch folder."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_samples_from_a_url(sensor, cli, write, served):
    assert (
        cli(f"stream {sensor} {served}/{write(recording(9)).name}")[1]
        == cli(f"stream {sensor} table.csv")[1]
    )


def moving_square(direction, seed, length=12):
    frames, (row, column) = (
        np.zeros((length, 24, 32, 3), np.uint8),
        np.random.default_rng(seed).integers(4, 16, 2),
    )
    frames[:, row : row + 5, column : column + 5] = 255
    return np.array([np.roll(frame, 2 * direction * i, axis=1) for i, frame in enumerate(frames)])


@pytest.fixture(scope="module", params=["statistics", "cnn"])
def video_model(request, tmp_path_factory, write_video):
    folder = tmp_path_factory.mktemp("clips")
    for seed in range(16):
        write_video(
            folder / ["still", "moving"][seed % 2] / f"{seed}.mov", moving_square(seed % 2, seed)
        )
    settings = {"width": 16, "epochs": 30} if request.param == "cnn" else {}
    wingspan.fit(folder, model=request.param, window=6, set=settings, jobs=1).save(
        folder / "m.wing"
    )
    return folder / "m.wing"


@pytest.mark.parametrize("rate", [10, 25])
def test_a_clip_is_the_mean_of_its_stream(rate, video_model, cli, write_video, tmp_path):
    clip = write_video(tmp_path / "a.mov", moving_square(1, 99, 20), rate)
    answers = lines(cli(f"stream {video_model} {clip} --annotate copy.mp4")[1])
    predicted = pd.read_csv(io.StringIO(cli(f"predict {video_model} {clip}")[1]))
    assert predicted[["file", "prediction"]].to_numpy().tolist() == [["a.mov", "moving"]]
    np.testing.assert_allclose(
        proba(answers).mean(axis=0), predicted.iloc[0, 2:].tolist(), atol=1e-6
    )
    with av.open("copy.mp4") as copy:
        times = [frame.time for frame in copy.decode(video=0)]
    assert times == pytest.approx([answer["time"] for answer in answers], abs=1e-3)


def test_video_from_frames_or_a_url(video_model, cli, write_video, tmp_path, served):
    frames = moving_square(1, 99).repeat(3, axis=1).repeat(3, axis=2)
    expected = lines(cli(f"stream {video_model} {write_video(tmp_path / 'a.mov', frames)}")[1])
    live = wingspan.load(video_model).stream()
    assert [live.step(frame) for frame in frames] == expected
    assert lines(cli(f"stream {video_model} {served}/a.mov")[1]) == expected


def test_a_source_that_outruns_the_model_loses_its_oldest_frames(caplog):
    exhausted = threading.Event()

    def source():
        yield from range(1000)
        exhausted.set()

    frames = keep_up(source())
    next(frames)
    exhausted.wait(10)
    rest = list(frames)
    assert len(rest) <= 32
    assert rest == list(range(1000 - len(rest), 1000))
    assert caplog.text.count("outruns") == 1
