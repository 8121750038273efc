
// {{ title }}
{% if width == 1 %}UNROLL_8 {% endif %}for (Index piece = threadIdx.x; piece < {{ pieces }}; piece += {{ threads }}) {
const Index down = {{ down }};
const Index across = {{ across }}{% if width > 1 %} * {{ width }}{% endif %};
{%- for line in coordinates %}
{{ line }}
{%- endfor %}
{%- if writes %}
{{ condition }}store({{ global }}, load<{{ width }}>({{ shared }}));
{%- else %}
{{ condition }}stage<{{ width }}>({{ shared }}, {{ global }});
{%- endif %}
}
