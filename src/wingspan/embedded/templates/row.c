{% extends "base.c" %}
{% block functions %}
int {{ name }}_predict(const double *row, {{ name }}_answer *answer) {
{% for member in it.scratch %}
    {{ member.declaration() }}
{% endfor %}
    for (int32_t i = 0; i < {{ NAME }}_INPUTS; i++)
        if (isinf(row[i])) return 0;
{{ it.tape.source.lines | join("\n") }}
    return 1;
}
{% if it.levels %}

static double position(const char *text, const char *const *levels, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        const char *a = text, *b = levels[i];
        while (*a && *a == *b) a++, b++;
        if (*a == *b) return i;
    }
    return -1;
}

double {{ name }}_level(int32_t input, const char *text) {
{% for place, levels in it.levels.items() %}
    static const char *const levels{{ place }}[] = {
{% for level in levels %}
        {{ level | c_string }},
{% endfor %}
    };
    if (text && input == {{ place }}) return position(text, levels{{ place }}, {{ levels | length }});
{% endfor %}
    return (double)NAN;
}
{% endif %}
{% endblock %}
