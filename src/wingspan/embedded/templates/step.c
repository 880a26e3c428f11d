{% extends "base.c" %}
{% block functions %}
/* Compute an answer and the rings' new rows. It returns 0 at an index outside its table. */
static int tick({{ name }}_state *state) {
{{ it.tape.source.lines | join("\n") }}
{% for ring in it.rings %}
    state->starts[{{ loop.index0 }}] = (state->starts[{{ loop.index0 }}] + {{ ring.shift }}) % {{ ring.member.length }};
{% if ring.opens > it.stride - it.lead %}
    if (state->age < {{ ring.opens }}) memset(state->{{ ring.member.name }}, 0, sizeof state->{{ ring.member.name }});
{% endif %}
{% endfor %}
    return 1;
}

static int is_usable(const float *frame) {
{% for inlet in it.inlets %}
    for (int32_t i = {{ inlet.start }}; i < {{ inlet.start + inlet.size }}; i++)
{% if inlet.bounds %}
        if (!(frame[i] >= {{ inlet.bounds[0] }} && frame[i] <= {{ inlet.bounds[1] }}) || frame[i] != floorf(frame[i])) return 0;
{% else %}
        if ({{ "isinf" if it.fill | length else "!isfinite" }}(frame[i])) return 0;
{% endif %}
{% endfor %}
    return 1;
}

/* Take a frame. It returns 1 if that brought an answer, and -1 if the tick failed. */
static int take({{ name }}_state *state, const float *frame) {
{% for inlet in it.inlets %}
    for (int32_t i = 0; i < {{ inlet.size }}; i++)
        state->{{ inlet.member.name }}[{{ inlet.size }} * state->slot + i] = ({{ inlet.member.dtype | c_type }})frame[{{ inlet.start }} + i];
{% endfor %}
    state->age++;
    if (state->slot + 1 < {{ NAME }}_STRIDE) {
        state->slot++;
        return 0;
    }
    if (!tick(state)) {
        state->age--;
        return -1;
    }
    state->slot = 0;
    return state->age >= {{ it.warmup }};
}

void {{ name }}_reset({{ name }}_state *state) {
    memset(state, 0, sizeof *state);
    state->slot = {{ it.lead }};
{% for value in it.fill %}
    state->latest[{{ loop.index0 }}] = {{ value | c_number }};
{% endfor %}
}

int {{ name }}_step({{ name }}_state *state, const float *frame, float *out) {
    int status = -1;
    if (is_usable(frame){{ " && state->age < %d" % it.limit if it.limit else "" }}) {
{% if it.fill | length %}
        for (int32_t i = 0; i < {{ NAME }}_INPUTS; i++)
            if (!isnan(frame[i])) state->latest[i] = frame[i];
        frame = state->latest;
{% endif %}
{% if it.holds %}
        do status = take(state, frame);
        while (status == 0 && state->age < {{ it.warmup }});
{% else %}
        status = take(state, frame);
{% endif %}
    }
    if (status < 0) state->refused++;
    if (status {{ "<" if it.holds else "<=" }} 0) return 0;
{% for member in it.shown %}
{% if member.length is none %}
    *out++ = state->answer.{{ member.name }};
{% else %}
    for (int32_t i = 0; i < {{ member.length }}; i++) *out++ = state->answer.{{ member.name }}[i];
{% endif %}
{% endfor %}
    return 1;
}
{% endblock %}
