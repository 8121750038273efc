{{ header }}
#include "{{ include }}"

namespace {{ namespace }} {

using namespace ascfuse_cuda;

{{ functions }}

} // namespace {{ namespace }}

{{ launcher }}
