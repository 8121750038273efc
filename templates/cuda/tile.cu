const Index thread = threadIdx.x;
const Index outer = {{ outer }};
const Index {{ a_origin }} = {{ first_a }};
const Index {{ b_origin }} = {{ first_b }};
{{ before }}
{%- for stage in stages %}
{{ stage.dtype }} *const {{ stage.name }} = shared_at<{{ stage.dtype }}>({{ stage.byte }});
{%- endfor %}
{%- macro copy(stage) %}

// {{ stage.title }}
{{ stage.unroll }}for (Index piece = thread; piece < {{ stage.pieces }}; piece += {{ threads }}) {
const Index down = {{ stage.down }};
const Index across = {{ stage.across }};
{%- for line in stage.coordinates %}
{{ line }}
{%- endfor %}
{{ stage.condition }}stage<{{ stage.width }}>({{ stage.name }} + {{ stage.place }}, {{ stage.source }});
}
{%- endmacro %}
{%- for stage in stages %}{% if stage.is_window %}{% call copy(stage) %}{% endcall %}{% endif %}{% endfor %}
{%- if let Some(sweep) = sweep %}

for (Index {{ sweep.origin }} = start; {{ sweep.origin }} < least<Index>(start + {{ sweep.reach }}, {{ sweep.extent }}); {{ sweep.origin }} += {{ sweep.span }}) {
{%- endif %}
{%- for stage in stages %}{% if !stage.is_window %}{% call copy(stage) %}{% endcall %}{% endif %}{% endfor %}

{{ compute }}
{%- if let Some(sweep) = sweep %}
{%- if sweep.restages %}
__syncthreads();
{%- endif %}
}
{%- endif %}
