{% extends "base.h" %}
{% block constants %}
#define {{ NAME }}_INPUTS {{ it.width }}
#define {{ NAME }}_OUTPUTS {{ it.shown | map(attribute="length") | map("default", 1, true) | sum }}
#define {{ NAME }}_STRIDE {{ it.stride }}
{% endblock %}
{% block functions %}
/* All that one stream needs. It holds no pointer, so a copy of it goes on from the same place. */
typedef struct {
    {{ name }}_answer answer; /* The latest answer. */
    uint32_t refused; /* How many frames were refused since the reset. */
    /* The rest is private. */
{% for member in it.own %}
    {{ member.declaration() }}
{% endfor %}
} {{ name }}_state;

/* Start a stream. Call it before the first step, and after a gap in time. */
void {{ name }}_reset({{ name }}_state *state);

/* Take a frame of {{ NAME }}_INPUTS values. It returns 1 if `out`, of {{ NAME }}_OUTPUTS values,
 * holds the current answer, and otherwise 0.
 *
{% if it.holds %}
 * Every frame gets an answer, which changes every {{ NAME }}_STRIDE frames. The first frame stands
 * for all before it, so the first call takes as long as {{ it.warmup }} others.
{% else %}
 * The first answer comes with frame {{ it.warmup }}, and then one every {{ NAME }}_STRIDE frames.
{% endif %}
{% if it.fill | length %}
 * NAN is a missing value, and takes the one before it. A frame with an infinity is refused.
{% else %}
 * A frame with NAN or an infinity is refused.
{% endif %}
{% if it.inlets | selectattr("bounds") | list %}
 * So is one in which a token or other whole number is a fraction, or is out of range.
{% endif %}
{% if it.limit %}
 * So is every frame after the first {{ it.limit }}, for which the model has positions.
{% endif %}
 * A refused frame is counted in `refused`, and the stream goes on as if it had not come. */
int {{ name }}_step({{ name }}_state *state, const float *frame, float *out);
{% endblock %}
