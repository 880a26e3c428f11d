"""Labels with a start and an end, for sensors, sound and video."""

import json

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import DataError
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare

STATES = [(0, 3.1, "sit"), (3.1, 6, "run"), (7, 10, "sit")]
EXPECTED = np.repeat(["sit", "run", "", "sit"], [155, 145, 50, 150])
T = np.arange(500) / 50


def samples(times=T):
    return pd.DataFrame({"t": times, "a": np.random.default_rng(0).normal(size=len(times))})


def labels_of(data, labels, **options):
    problem = prepare(data, Options.from_keywords({"time": "t", "labels": labels, **options}))
    found = np.full(len(problem.x.frames), "", object)
    found[problem.x.last] = problem.task.classes[problem.y]
    return found.tolist()


def lines(pattern, header=""):
    return header + "".join(pattern.format(*each) for each in STATES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", lines("{},{},{}\n", "start,end,label\n")),
        (
            "a.csv",
            lines("{2};{0:.2f};{1:.2f}\n", "Activity;Begin Time (s);End Time (s)\n").replace(
                ".", ","
            ),
        ),
        ("a.csv", lines("{},{},{}\n")),
        ("a.csv", lines("00:{:06.3f},00:{:06.3f},{}\n", "from,to,what\n")),
        ("a.tsv", "onset\tduration\ttrial_type\n0\t3.1\tsit\n3.1\t2.9\trun\n7\t3\tsit\n"),
        ("a.csv", "start_sample,end_sample,label\n0,155,sit\n155,300,run\n350,500,sit\n"),
        ("a.csv", "start,end,label\n0,6,sit\n3.1,6,run\n7,10,sit\n"),
        ("a.txt", lines("{:.6f}\t{:.6f}\t{}\r\n\\\t100.0\t800.0\r\n")),
    ],
)
@pytest.mark.parametrize("times", [T, 1000 * T, 1.7e12 + 1000 * T])
def test_forms_of_labels_and_of_clocks(name, text, times, write):
    frame = samples(times).rename(columns={"t": "t_ms"} if times[1] == 20 else {})
    assert labels_of(frame, write(text, name), time=frame.columns[0]) == EXPECTED.tolist()


def test_dates_and_times_of_day():
    noon = pd.Timestamp("2024-05-01 12:00")
    frame, table = samples(noon + pd.to_timedelta(T, "s")), pd.DataFrame(STATES)
    table = pd.DataFrame({"start": table[0], "end": table[1], "label": table[2]})
    for name in ("start", "end"):
        table[name] = noon + pd.to_timedelta(table[name], "s")
    of_day = table.assign(**{name: table[name].dt.strftime("%T.%f") for name in ("start", "end")})
    assert labels_of(frame, table) == labels_of(frame, of_day) == EXPECTED.tolist()


def test_unlabelled_time_is_a_class_between_events_or_when_asked():
    events = labels_of(samples(), [(1, 2, "fall"), (5, 5.5, "jump")])
    assert pd.Series(events).value_counts().to_dict() == {"none": 425, "fall": 50, "jump": 25}
    expected = [label or "other" for label in EXPECTED]
    assert labels_of(samples(), STATES, unlabelled="other") == expected
    column = samples().assign(y=EXPECTED)
    assert labels_of(column, None, target="y", unlabelled="other") == expected


def test_labels_name_their_recordings(tmp_path, write):
    for name in "ab":
        write(samples(), f"{name}.csv")
    rows = [(*each, "a.csv", "ann") for each in STATES] + [(0, 10, "run", "b", "bob")]
    table = pd.DataFrame(rows, columns=["start", "end", "label", "file", "who"])
    found = labels_of(tmp_path, write(table, "labels.csv"), group="who")
    assert found == [*EXPECTED, *["run"] * 500]
    with pytest.raises(DataError, match="does not say which recording"):
        labels_of(tmp_path, STATES)
    with pytest.raises(DataError, match=r"labels none of these recordings.*'c'"):
        labels_of(tmp_path, table.assign(file="c"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,end,label\n0,1,a\n5,4,b\n", "row 3, column 'end'.*before the start"),
        ("start,end,label\n0,1,a\n2,4,\n", "row 3.*is no label"),
        ("start,end,label\n100,150,a\n200,400,b\n", "from 100 to 400, but the recordings from 0"),
        ("when,label\n1,a\n2,b\n", "needs the columns start, end and label"),
    ],
)
def test_faulty_labels(text, message, write):
    with pytest.raises(DataError, match=message):
        labels_of(samples(), write(text))


def test_events_in_long_sounds(cli, write, write_sound, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for name in ("train/a", "train/b", "train/c", "test/d"):
        sound = rng.normal(0, 0.02, 8000 * 24)
        for i, start in enumerate(np.arange(1, 23, 4) + rng.random(6).round(2)):
            sound[round(8000 * start) :][:4800] += 0.3 * np.sin(np.arange(4800) * (0.4 + i % 2))
            rows.append((f"{name[-1]}.wav", start, start + 0.6, ["low", "high"][i % 2]))
        write_sound(tmp_path / f"{name}.wav", sound)
    write(pd.DataFrame(rows, columns=["filename", "onset", "offset", "event_label"]))
    status, out, messages = cli(
        "fit train --labels table.csv --test test --model logistic --no-pretrained --jobs 1 "
        "--budget 5 -o m.wing --json"
    )
    assert status == 0, messages
    summary = json.loads(out)
    assert summary["split"]["columns"] == ["file"]
    assert summary["test"]["events"]["found"] == summary["test"]["events"]["segments"] == 6
    found = pd.DataFrame(
        map(json.loads, cli("stream m.wing test/d.wav --segments")[1].splitlines())
    )
    found = found[found.label != "none"]
    assert found.label.tolist() == [row[3] for row in rows[-6:]]
    assert found.start.tolist() == pytest.approx([row[1] for row in rows[-6:]], abs=0.7)


def test_states_in_one_long_video(write_video, tmp_path):
    is_lit = np.arange(600) // 50 % 2
    frames = np.random.default_rng(0).integers(0, 100, (600, 8, 8, 3), np.uint8)
    path = write_video(tmp_path / "room.mov", frames + np.uint8(100 * is_lit)[:, None, None, None])
    labels = [(5 * i, 5 * i + 5, ["dark", "lit"][i % 2]) for i in range(12)]
    problem = prepare(path, Options(labels=labels))
    for first, last, y in zip(problem.x.first, problem.x.last, problem.y, strict=True):
        assert (problem.x.frames[first : last + 1] // 100 == y).all()
        assert last - first == 19
    model = wingspan.fit(path, labels=labels, model="statistics", window=4, jobs=1)
    assert model.summary["split"]["by"] == "time"
    events = model.evaluate(path, labels=labels)["events"]
    assert (events["found"], events["false_alarms"]) == (12, 0)
