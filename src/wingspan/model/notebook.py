"""A model's summary as a notebook shows it."""

from jinja2 import Environment, StrictUndefined

from wingspan.evaluation.findings import is_doubtful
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
{{ w.account(s)|join(" ") }}</p>
<p>
Wingspan model <code>{{ s.model }}</code>: {{ s.task }} of {{ s.kind }} data,
from {{ "{:,}".format(s.rows) }} examples split {{ s.split.rule }}.
{% if s.get("interrupted") %}The search was interrupted.{% endif %}</p>
{{ table(s, "Held out") }}
{% if "test" in s %}{{ table(s.test, "Test data") }}{% endif %}
{% if s.findings %}
<ul>{% for f in s.findings %}<li><code>{{ f.code }}</code> {{ f.message }}</li>{% endfor %}</ul>
{% endif %}
</div>
"""


def summary_html(summary: wording.Scores) -> str:
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(_TEMPLATE)
    return template.render(s=summary, w=wording, doubtful=is_doubtful(summary["findings"]))
