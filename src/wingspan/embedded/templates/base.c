/* {{ mark }} The header says how to use it. */

#include "{{ header }}"

#include <math.h>
#include <string.h>

#ifdef __FAST_MATH__
#error "Compile this file without -ffast-math, since it tests for NaN and infinity."
#endif

{% for key, texts in it.interface.names.items() %}
const char *const {{ name }}_{{ key }}[{{ texts | length }}] = {
{% for text in texts %}
    {{ text | c_string }},
{% endfor %}
};

{% endfor %}
{% for table in it.tape.source.tables.values() %}
{{ table.definition() }}

{% endfor %}
{% for function in it.tape.source.functions.values() %}
{{ function }}

{% endfor %}
{% block functions %}{% endblock %}
