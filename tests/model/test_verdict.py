"""The verdict, the gain, the cost and the segments, against independent answers."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, log_loss, mean_absolute_error

import wingspan
from wingspan.model import wording


def sales(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "shop": rng.choice(list("abc"), rows)})
    return frame.assign(y=np.where(3 * frame.x + rng.logistic(size=rows) > 2, "yes", "no"))


def fit(frame, **options):
    return wingspan.fit(frame, "y", **{"model": "logistic", "jobs": 1, **options})


def codes(scores):
    return [each["code"] for each in scores["findings"]]


def test_the_test_score_leads_and_a_disagreement_is_a_finding():
    other = sales(seed=1)
    agreeing, opposed = (fit(sales(), test=t).summary for t in (other, other.assign(x=-other.x)))
    assert (wording.standing(agreeing), codes(agreeing)) == ("better", [])
    assert (wording.standing(opposed), codes(opposed)) == ("worse", ["test-disagrees"])
    value = wording.figure(opposed["test"]["metrics"]["log_loss"]["value"])
    assert wording.account(opposed)[0].startswith(f"On 400 test rows, its log loss is {value}")


def test_costs_give_the_threshold_and_the_expected_cost():
    model, new = fit(sales(), cost={"yes:no": 9}), sales(seed=1)
    scores, said = model.evaluate(new), model.predict(new)
    cost = np.mean(9 * ((new.y == "yes") & (said == "no")) + ((new.y == "no") & (said == "yes")))
    decision, gain = scores["decision"], scores["gain"]
    assert (decision["threshold"], decision["cost"]["value"]) == pytest.approx((0.1, cost))
    assert gain["rule"] == "always answering 'yes'"
    assert gain["value"] == pytest.approx(np.mean(new.y == "no") - cost)
    assert "threshold of 0.1" in " ".join(wording.account(model.summary))


def test_the_gain_is_over_the_best_trivial_rule_for_the_metric():
    new = sales(seed=1)
    gain = fit(sales(), metric="f1").evaluate(new)["gain"]
    assert gain["rule_score"] == pytest.approx(f1_score(new.y == "yes", np.ones(400, bool)))
    gain = fit(sales(), metric="accuracy", threshold=0.05).evaluate(new)["gain"]
    assert gain["rule_score"] == pytest.approx(np.mean(new.y == "no"))
    new = new.assign(y=np.exp(new.x))
    gain = fit(new, model="least-squares", metric="mae").evaluate(new)["gain"]
    assert gain["rule_score"] == pytest.approx(mean_absolute_error(new.y, [new.y.median()] * 400))


def test_segments_are_scored_and_the_worst_is_named(cli, write):
    model, new = fit(sales()), sales(600, seed=1)
    new["region"] = np.resize(["north", "south", ""], 600)
    new.loc[new.region == "south", "x"] *= -1
    model.save("m.wing")
    command = f"evaluate m.wing {write(new)} --by region --by x"
    segments = json.loads(cli(f"{command} --json")[1])["segments"]
    by_region = {each["value"]: each for each in segments if each["column"] == "region"}
    for value, rows in new.replace("", "(blank)").groupby("region"):
        found = by_region[value]["metrics"]["log_loss"]
        assert found["value"] == pytest.approx(log_loss(rows.y, model.predict_proba(rows)))
        assert found["low"] < found["value"] < found["high"]
        assert by_region[value]["is_worse"] == (value == "south")
    assert [each["rows"] for each in segments if each["column"] == "x"] == [150] * 4
    assert "does worst where 'region' is south" in cli(command)[1]
    assert "Did you mean 'region'?" in cli(f"{command} --by regoin")[2]


def test_the_advice_on_no_signal_follows_the_cause():
    def advice(frame, **options):
        findings = fit(frame, **options).summary["findings"]
        return next(each["message"] for each in findings if each["code"] == "no-signal")

    rng = np.random.default_rng(1)
    noise = sales().assign(x=rng.normal(size=400))
    assert "With 40 rows" in advice(noise[:40])
    assert "Leave out --model" in advice(noise)
    assert "Only 12 rows" in advice(noise.assign(y=np.arange(400) % 35 == 0))
    assert "With 4 groups" in advice(noise, group=np.arange(400) % 4)
    turning = sales().assign(x=lambda f: f.x * np.where(f.index < 250, 1, -1))
    assert "does not carry over to later rows" in advice(turning)
