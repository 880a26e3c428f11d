"""Wingspan as it is met in Python and in notebooks."""

import json
import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest

import wingspan
from wingspan.keywords import as_keywords, naming_flags


@pytest.fixture
def drawn(monkeypatch):
    """Stands in for IPython with a kernel, and lists what is displayed."""
    shown = []
    handle = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle["text/html"]))
    ipython = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=None),
        display=SimpleNamespace(display=lambda *args, **keywords: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setattr(logging.getLogger("wingspan"), "level", logging.NOTSET)
    return shown


def test_a_notebook_sees_progress_and_what_was_inferred(shop, drawn, capsys):
    handlers = list(logging.getLogger("wingspan").handlers)
    with naming_flags(False):
        wingspan.fit(shop, "bought", model="logistic")
    printed = capsys.readouterr().out
    assert "Task: classification of 'bought'" in printed
    assert "task= overrides it" in printed
    assert "Left out 'id'" in printed
    assert drawn[0].startswith("<progress")
    assert drawn[-1] == ""
    assert logging.getLogger("wingspan").handlers == handlers

    wingspan.fit(shop, "bought", model="logistic", progress=lambda share, step: None)
    assert not capsys.readouterr().out


def test_scores_are_a_dict_that_displays_as_a_table(shop):
    scores = wingspan.fit(shop, "bought", model="logistic").evaluate(shop, by="city")
    assert json.loads(json.dumps(scores))["metrics"] == dict(scores)["metrics"]
    page = scores._repr_html_()
    assert f"<td>{scores['metrics']['accuracy']['value']:.1%}</td>" in page
    assert "city: Köln" in page


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Pass --group subject.", "Pass group='subject'."),
        ("Pass it as --group instead.", "Pass it as group= instead."),
        ("--model trees does not apply.", "model='trees' does not apply."),
        ("--cost and --positive do not apply.", "cost= and positive= do not apply."),
        ("--sheet picks another.", "sheet= picks another."),
        ("Pass --drop visits, or --drop 007.", "Pass drop='visits', or drop='007'."),
        ("Pass --drop 'it'\"'\"'s' --drop b", "Pass drop=[\"it's\", 'b']"),
        ("Pass --relabel '<=5.=<=5' --relabel a=b", "Pass relabel={'<=5.': '<=5', 'a': 'b'}"),
        ("Pass --skip-unreadable files.", "Pass skip_unreadable=True files."),
        ("-o a.wing is a folder.", "output='a.wing' is a folder."),
        ("It's '--x y', as in `wingspan fit --json`, in a--b.", None),
    ],
)
def test_flags_become_keywords(written, read):
    assert as_keywords(written) == as_keywords(as_keywords(written)) == (read or written)


def test_python_names_keywords_and_the_command_names_flags(shop, write, cli):
    with naming_flags(False):
        with pytest.raises(wingspan.WingspanError, match=r"^group=: .* no column 'shop'"):
            wingspan.fit(shop, "bought", group="shop")
        write(shop)
        assert "--group: " in cli("fit table.csv --target bought --group shop -o m.wing")[2]


@pytest.mark.parametrize(
    ("setup", "prefix"), [("", ""), ("logging.basicConfig()", "WARNING:wingspan.a:")]
)
def test_a_warning_is_printed_once_with_keywords(setup, prefix):
    program = (
        f"import logging, wingspan\n{setup}\nlogging.getLogger('wingspan.a').warning('--time')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == f"{prefix}time=\n"
