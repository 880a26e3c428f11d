"""A model's summary, or its scores on some data, as a notebook shows them."""

from jinja2 import Environment, StrictUndefined

from wingspan.evaluation.findings import is_doubtful
from wingspan.keywords import phrased
from wingspan.model import wording

# It takes its colours and fonts from the notebook, which may be dark.
_TEMPLATE = """\
{% macro table(scores, title) %}
<table>
<tr><th style="text-align:left">{{ title }}{{ " (doubtful)" if doubtful }}</th>
<th>Score</th><th>95% interval</th><th>Baseline</th></tr>
{% for name, m in scores.metrics.items() %}
<tr{% if name == s.metric %} style="font-weight:bold"{% endif %}>
<td style="text-align:left">{{ w.METRIC_NAMES[name] }}</td>
<td>{{ w.score(m.value, name) }}</td>
<td>{{ w.score(m.low, name) }} to {{ w.score(m.high, name) }}</td>
<td>{{ w.score(m.baseline, name) }}</td></tr>
{% endfor %}
</table>
{% endmacro %}
<div class="tex2jax_ignore mathjax_ignore" style="max-width:46em;overflow-wrap:anywhere">
<p><b>{{ w.verdict(s) }}</b><br>
{{ w.account(s)|join(" ")|phrased }}</p>
{% if "leaderboard" in s %}
<p>
Wingspan model <code>{{ s.model }}</code>: {{ s.task }} of {{ s.kind }} data,
from {{ "{:,}".format(s.rows) }} examples split {{ s.split.rule }}.
{% if s.get("interrupted") %}The search was interrupted.{% endif %}
{{ w.importance_words(s) }}</p>
{{ table(s, "Held out") }}
{% if "test" in s %}{{ table(s.test, "Test data") }}{% endif %}
{% else %}
{{ table(s, "Test data") }}
{% for part in s.get("segments", ()) %}
{% if loop.first %}<table><tr><th style="text-align:left">Segment</th><th>Rows</th>
<th>{{ w.METRIC_NAMES.get(s.metric, s.metric) }}</th><th></th></tr>{% endif %}
<tr><td style="text-align:left">{{ part.column }}: {{ part.value }}</td><td>{{ part.rows }}</td>
<td>{{ w.score(part.metrics[s.metric].value, s.metric) if s.metric in part.metrics }}</td>
<td>{{ "worse" if part.is_worse }}</td></tr>
{% if loop.last %}</table>{% endif %}
{% endfor %}
{% endif %}
{% if s.findings %}
<ul>{% for f in s.findings %}<li><code>{{ f.code }}</code> {{ f.message|phrased }}</li>
{% endfor %}</ul>
{% endif %}
</div>
"""


def summary_html(summary: wording.Scores) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters["phrased"] = phrased
    template = environment.from_string(_TEMPLATE)
    return template.render(s=summary, w=wording, doubtful=is_doubtful(summary["findings"]))
