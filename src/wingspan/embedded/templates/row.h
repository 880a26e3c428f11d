{% extends "base.h" %}
{% block functions %}
/* Answer for a row of {{ NAME }}_INPUTS values, in which NAN is a missing value. It returns 1, or
 * else 0 if a value is infinite. It keeps nothing, so several threads may call it at once. */
int {{ name }}_predict(const double *row, {{ name }}_answer *answer);
{% if it.levels %}

/* Return the value that stands for a level of the input at a position. The text is UTF-8, spelt as
 * in training. Any other gives -1, which is an unknown level, and NULL gives NAN. */
double {{ name }}_level(int32_t input, const char *text);
{% endif %}
{% endblock %}
