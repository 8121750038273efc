const Index thread = threadIdx.x;
const Index outer = {{ outer }};
const Index {{ a_origin }} = {{ first_a }};
const Index {{ b_origin }} = {{ first_b }};
{{ before }}
{{ staging.declarations }}{{ staging.windows }}
{%- macro one_tile() %}
{{ staging.loads }}
{{ compute }}
{{ staging.stores }}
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
