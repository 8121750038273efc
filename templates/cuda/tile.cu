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
{%- macro one_tile() %}
{%- for stage in stages %}{% if !stage.is_window %}{% call copy(stage) %}{% endcall %}{% endif %}{% endfor %}

{{ compute }}
{%- endmacro %}
{%- if let Some(sweep) = sweep %}

const Index end = least<Index>(start + {{ sweep.reach }}, {{ sweep.extent }});
{% if unrolling.pragma %}UNROLL {% endif %}for (Index {{ sweep.origin }} = start; {{ sweep.origin }} < end; {{ sweep.origin }} += {{ sweep.span }}) {
{%- for repeat in 0..=unrolling.repeats %}
{%- if repeat > 0 %}
if (({{ sweep.origin }} += {{ sweep.span }}) >= end) break;
{%- endif %}
{%- if unrolling.repeats > 0 %}
{
{%- endif %}
{%- call one_tile() %}{% endcall %}
{%- if sweep.restages %}
__syncthreads();
{%- endif %}
{%- if unrolling.repeats > 0 %}
}
{%- endif %}
{%- endfor %}
}
{%- else %}
{%- call one_tile() %}{% endcall %}
{%- endif %}
