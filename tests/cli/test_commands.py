import errno
import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import wingspan
from wingspan import files

FIT = "fit table.csv --target bought --model logistic --jobs 1 -o m.wing"


def test_the_main_job(cli, make_shop, write):
    write(shop := make_shop(600).drop(columns="spend"))
    status, out, messages = cli(f"{FIT} --json --set alpha=0.1,1 --positive no")
    summary = json.loads(out)
    assert status == 0
    assert "Task: classification" in messages
    assert "Left out 'id': identifier" in messages
    assert summary["interval"][0] < summary["score"] < summary["interval"][1] < summary["baseline"]
    assert (summary["kind"], summary["metric"], summary["rows"]) == ("table", "log_loss", 600)

    predicted = pd.read_csv(
        io.StringIO(cli("predict m.wing table.csv --keep branch")[1]), dtype=str
    )
    assert list(predicted) == ["branch", "prediction", "proba_no", "proba_yes"]
    assert predicted.branch.tolist() == shop.branch.tolist()

    metrics = json.loads(cli("evaluate m.wing table.csv --json")[1])["metrics"]
    right = predicted.prediction == shop.bought
    assert metrics["accuracy"]["value"] == pytest.approx(right.mean())
    assert metrics["recall"]["value"] == pytest.approx(right[shop.bought == "no"].mean())
    assert f"{right.mean():.4f}" in cli("evaluate m.wing table.csv")[1]

    assert json.loads(cli("inspect m.wing --json")[1])["options"]["set"] == {"alpha": [0.1, 1]}
    assert "category (3 levels)" in cli("inspect m.wing")[1]


def test_regression_output(cli, make_shop, write):
    write(make_shop())
    cli("fit table.csv --target spend --drop bought --time day --jobs 1 --budget 2 -o m.wing")
    assert cli("predict m.wing table.csv -o out.csv.gz")[:2] == (0, "")
    out = pd.read_csv("out.csv.gz")
    assert list(out) == ["prediction", "low", "high"]
    assert ((out.low < out.prediction) & (out.prediction < out.high)).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target y -o m.wing", "absent.csv does not exist"),
        ("fit table.csv --target bought -o absent/m.wing", "folder absent does not exist"),
        ("fit table.csv --target bought -o table.csv", "would replace an input"),
        ("fit table.csv --target bought --set alpha -o m.wing", "NAME=VALUE"),
        ("fit table.csv --target bought --encoding klingon -o m.wing", "not a known encoding"),
        ("fit table.csv --target bought", "--output"),
        ("predict absent.wing table.csv", "absent.wing: No such file"),
        ("predict table.csv m.wing", "The model comes first"),
        ("predict table.csv table.csv", "not a Wingspan model"),
    ],
)
def test_a_mistake_exits_with_2(line, message, cli, shop, write):
    write(shop)
    status, out, messages = cli(line)
    assert (status, out) == (2, "")
    assert message in messages


def test_a_failed_prediction_leaves_the_earlier_output(cli, shop, write):
    write(shop)
    cli(FIT)
    earlier = write("earlier", "out.csv")
    write(shop.assign(price=[*shop.price[1:], "oops"]))
    assert cli("predict m.wing table.csv -o out.csv")[0] == 2
    assert earlier.read_text() == "earlier"
    left = sorted(path.name for path in earlier.parent.iterdir())
    assert left == ["m.html", "m.wing", "out.csv", "table.csv"]


def test_labels_are_not_terminal_markup(cli, shop, write):
    write(shop.replace({"yes": "[/bold]", "no": "\x1b[2J"}))
    status, out, messages = cli(FIT)
    assert status == 0
    assert "[/bold]" in out
    assert "\x1b" not in out + messages


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"numpy", "pandas"}),
        ("predict m.wing table.csv", {"scipy", "onnx"}),
        ("evaluate m.wing table.csv", set()),
    ],
)
def test_quick_commands_load_no_training_library(line, unwanted, cli, shop, write):
    write(shop)
    cli(FIT)
    command = [sys.executable, "-X", "importtime", "-m", "wingspan", *line.split()]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {row.rpartition("|")[2].strip() for row in trace.splitlines()}
    assert "wingspan.cli" in loaded
    assert not loaded & (unwanted | {"torch", "sklearn", "lightgbm", "numba"})


def test_demo(cli):
    status, out, _ = cli("demo")
    assert status == 0
    assert "Scores on 143 test rows" in out
    assert "malignant,malignant" in out


def test_no_output_replaces_or_joins_the_data(cli, shop, write, tmp_path):
    (tmp_path / "parts").mkdir()
    before = write(shop, "parts/part-0.csv").read_bytes()
    assert cli("fit parts --target bought --model logistic -o parts/m.wing")[0] == 0
    for name in ("part-0.csv", "predictions.csv"):
        assert cli(f"predict parts/m.wing parts -o parts/{name}")[0] == 2
    for option in ("output", "report"):
        with pytest.raises(wingspan.WingspanError, match="would replace an input"):
            wingspan.fit("parts/part-0.csv", "bought", **{option: "parts/part-0.csv"})
    assert [path.read_bytes() for path in tmp_path.glob("parts/*.csv")] == [before]


def test_the_report_replaces_only_a_report(cli, shop, write, tmp_path):
    write(shop)
    own = write("<p>Mine</p>", "m.html")
    assert "Saved m.wing and m.wing.report.html." in cli(FIT)[2]
    assert own.read_text() == "<p>Mine</p>"
    (tmp_path / "m.wing.report.html").replace(own)
    assert "Saved m.wing and m.html." in cli(FIT)[2]


@pytest.mark.parametrize("failing", ["m.wing", "m.html"])
def test_a_full_disk_leaves_the_earlier_model_and_report(failing, cli, shop, write, monkeypatch):
    table, opened = write(shop), Path.open
    cli(FIT)
    earlier = {path: path.read_bytes() for path in table.parent.glob("m.*")}

    def full(path, *arguments, **options):
        if path.match(files._draft_name(Path(failing), "*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        status, _, messages = cli(f"{FIT} --seed 1")
    assert (status, f"{failing}: No space left" in messages) == (2, True)
    assert {path: path.read_bytes() for path in earlier} == earlier
    assert cli(f"{FIT} --seed 1 --resume")[0] == 0


def test_a_leak_is_marked_wherever_a_score_is_printed(cli, shop, write):
    write(shop.assign(paid=shop.bought))
    for line in (FIT, "evaluate m.wing table.csv", "inspect m.wing"):
        assert "score (doubtful)" in cli(line)[1]
