{{ about | c_comment }}

#ifndef WINGSPAN_{{ NAME }}_H
#define WINGSPAN_{{ NAME }}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

{% block constants %}{% endblock %}
{% for key, value in it.interface.constants.items() %}
#define {{ NAME }}_{{ key }} {{ value }}
{% endfor %}
{% for key, texts in it.interface.names.items() %}

/* These are the {{ key }}, in UTF-8:
{% for text in texts[:200] %}
 * {{ loop.index0 }}: {{ ([text[:80]] | c_comment)[3:-3] }}
{% endfor %}
 */
extern const char *const {{ name }}_{{ key }}[{{ texts | length }}];
{% endfor %}

typedef struct {
{% for member in it.answer %}
    {{ member.declaration() }}
{% endfor %}
} {{ name }}_answer;

{% block functions %}{% endblock %}

#ifdef __cplusplus
}
#endif

#endif
