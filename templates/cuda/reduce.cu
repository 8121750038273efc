{%- if let Some(holding) = holding %}
const Index member = threadIdx.x;
{%- for line in declarations %}
{{ line }}
{%- endfor %}

// Each thread reads only what it copied itself, so the copies need no barrier.
for (Index step = 0; step < {{ holding.end }}; step += {{ holding.stride }}) {
{{ holding.first }}
}
for (Index row = block; row < {{ rows }}; row += {{ holding.blocks }}) {
own_staged();
{%- else %}
const Index thread = threadIdx.x;
{%- if columns %}
const Index member = {{ thread_over }};
const Index own_row = (block * {{ teams }} + {{ thread_within }}){{ row_scale }};
{%- else %}
const Index member = {{ thread_within }};
const Index own_row = block * {{ teams }} + {{ thread_over }};
{%- endif %}
{%- if let Some(last_row) = last_row %}
// Threads past the last row repeat it, so that all reach the barriers, and store nothing.
const bool has_row = own_row < {{ rows }};
const Index row = least<Index>(own_row, {{ last_row }});
{%- else %}
const Index row = own_row;
{%- endif %}
{%- for line in declarations %}
{{ line }}
{%- endfor %}
const Index first_row = block * {{ teams }};
const Index first_col = 0;
{{ staging.declarations }}{{ staging.loads }}
{%- endif %}
{%- for pass in passes %}
{%- let number = loop.index0 %}
{{ pass.before }}

// {{ pass.title }}
{%- for sum in pass.sums %}
{{ sum.declaration }}
{%- endfor %}
{%- if split && !pass.sums.is_empty() %}
if (phase > {{ number }}) {
for (Index part = member; part < {{ parts }}; part += {{ team }}) {
{%- for sum in pass.sums %}
{%- if columns %}
{{ sum.state }} = merged<{{ sum.op }}>({{ sum.state }}, load<{{ width }}>({{ sum.parts }} + part * {{ rows }} + row));
{%- else %}
{{ sum.state }} = {{ sum.op }}::of({{ sum.state }}, {{ sum.parts }}[part * {{ rows }} + row]);
{%- endif %}
{%- endfor %}
}
} else {
{%- endif %}
{%- if let Some(steps) = steps %}
{% if unrolling.pragma %}UNROLL {% endif %}for (Index step = {{ steps.first }}; step < {{ steps.end }}; step += {{ steps.stride }}) {
{%- let is_last_pass = loop.last %}
{%- for copy in 0..=unrolling.repeats %}
{%- if copy > 0 %}
if ((step += {{ steps.stride }}) >= {{ steps.end }}) break;
{%- endif %}
{%- if unrolling.repeats > 0 %}
{
{%- endif %}
{%- if let Some(interior) = pass.interior %}
if ({{ steps.is_interior }}) {
{{ interior }}
} else {
{{ pass.walk }}
}
{%- else %}
{{ pass.walk }}
{%- endif %}
{%- if let Some(holding) = holding %}{% if is_last_pass %}
if (const Index next_row = row + {{ holding.blocks }}; next_row < {{ rows }}) {
{{ holding.next }}
}
{%- endif %}{% endif %}
{%- if unrolling.repeats > 0 %}
}
{%- endif %}
{%- endfor %}
}
{%- else %}
{{ pass.walk }}
{%- endif %}
{%- if split && !pass.sums.is_empty() %}
}
{%- endif %}
{%- for sum in pass.sums %}
{%- if alone %}
{%- else if columns %}
{{ sum.state }} = across_column<{{ sum.op }}>({{ sum.state }}, {{ teams }}, {{ team }});
{%- else %}
{{ sum.state }} = across_row<{{ sum.op }}>({{ sum.state }}, {{ sum.start }}, member, {{ team }}, {{ sum.shared }});
{%- endif %}
{%- endfor %}
{%- if split && !pass.sums.is_empty() %}
if (phase == {{ number }}) {
{%- for sum in pass.sums %}
{%- if columns %}
if ({{ leader }}) store({{ sum.parts }} + blockIdx.y * {{ rows }} + row, {{ sum.state }});
{%- else %}
if ({{ leader }}) {{ sum.parts }}[blockIdx.y * {{ rows }} + row] = {{ sum.state }};
{%- endif %}
{%- endfor %}
return;
}
{%- endif %}
{%- endfor %}
{{ after }}
{{ staging.stores }}
{%- if holding.is_some() %}
__syncthreads();
}
{%- endif %}
