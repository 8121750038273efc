"""Masks of attention that would cost more than they must.

Under `torch.compile`, models often write out a mask that in eager mode they would leave out or ask for by `is_causal`.
Attention is several times faster without it. So a mask that depends on no argument is worked out once, and dropped if it
says no more than that.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._python_dispatch import TorchDispatchMode

ATTENTION = torch._C._nn.scaled_dot_product_attention
PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
MOST_ELEMENTS = 1 << 28


class Varies(Exception):
    """An operator may give other values in another call."""


class OnlyFixedValues(TorchDispatchMode):
    def __torch_dispatch__(
        self, operator: Any, _: Any, arguments: tuple[Any, ...] = (), named: dict[str, Any] | None = None
    ) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        if is_random or operator.namespace not in ("aten", "prims") or "empty" in operator._opname:
            raise Varies
        return operator(*arguments, **named or {})


def simplify_masks(module: GraphModule) -> None:
    """Changes a graph that Dynamo has captured."""
    calls = module.graph.find_nodes(op="call_function", target=ATTENTION)
    known: dict[Node, torch.Tensor | None] = {}
    for call in calls:
        named: dict[str, Any] = {**dict(zip(PARAMETERS, call.args, strict=False)), **call.kwargs}
        mask = named.get("attn_mask")
        if not isinstance(mask, Node) or named.get("is_causal"):
            continue
        if mask not in known:
            known[mask] = visible_pairs(module, mask)
        visible = known[mask]
        if visible is not None and bool(visible.all()):
            named.update(attn_mask=None)
        elif visible is not None and is_causal(visible, named["query"], named["key"]):
            named.update(attn_mask=None, is_causal=True)
        elif has_scattered_rows(mask):
            with module.graph.inserting_before(call):
                named.update(attn_mask=module.graph.call_function(with_contiguous_rows, (mask,)))
        call.args = ()
        call.kwargs = named
    if known:
        module.recompile()


def has_scattered_rows(mask: Node) -> bool:
    """PyTorch's fused kernels for a GPU refuse such a mask, and attention is then written out in f32."""
    example = traced(mask)
    return example is not None and example.is_cuda and example.dim() > 0 and str(example.stride(-1)) != "1"


def with_contiguous_rows(mask: torch.Tensor) -> torch.Tensor:
    """Along the other axes, it stays broadcast where it is."""
    distinct = mask[tuple(slice(0, 1) if str(stride) == "0" else slice(None) for stride in mask.stride()[:-1])]
    return distinct.clone(memory_format=torch.contiguous_format).expand(mask.shape)


def is_causal(visible: torch.Tensor, queries: Node, keys: Node) -> bool:
    lengths = [traced(node).shape[-2] for node in (queries, keys)]
    is_square = all(isinstance(length, int) for length in lengths) and [*visible.shape[-2:]] == lengths == lengths[::-1]
    return is_square and bool((visible == torch.ones(lengths, dtype=torch.bool, device=visible.device).tril()).all())


def visible_pairs(module: GraphModule, mask: Node) -> torch.Tensor | None:
    """The mask as bools, if it is the same in every call, and only shows or hides."""
    value = fixed_value(module, mask)
    if value is None or value.dtype == torch.bool:
        return value
    visible = value == 0
    return visible if bool((visible | (value <= torch.finfo(value.dtype).min)).all()) else None


def fixed_value(module: GraphModule, wanted: Node) -> torch.Tensor | None:
    sources = ancestors(wanted, is_fixed_step)
    if sources is None or any(hides_changes(node) for node in module.graph.nodes):
        return None
    interpreter = Interpreter(module)
    try:
        with OnlyFixedValues(), torch.no_grad():
            for node in module.graph.nodes:
                if node in sources:
                    interpreter.env[node] = interpreter.run_node(node)
    except Varies:
        return None
    value: torch.Tensor = interpreter.env[wanted]
    return value


def is_fixed_step(node: Node) -> bool:
    """A tensor that is changed in place, through whichever view, has a later version."""
    value = traced(node)
    if node.op not in ("call_function", "call_method") or not isinstance(value, torch.Tensor) or value.is_inference():
        return False
    count = value.numel()
    return isinstance(count, int) and count <= MOST_ELEMENTS and value._version == 0


def hides_changes(node: Node) -> bool:
    """No version counts what is changed through `.data`, or in a list of tensors."""
    name = getattr(node.target, "__name__", "")
    changes_a_list = name.endswith("_") and any(isinstance(it, list | tuple) for it in node.args[:1])
    return changes_a_list or name == "_get_data_attr" or (node.target is getattr and node.args[1] == "data")


def ancestors(node: Node, is_allowed: Callable[[Node], bool]) -> set[Node] | None:
    """The node and all that it needs, unless one of them is not allowed."""
    found = {node}
    pending = [node]
    for each in pending:
        if not is_allowed(each):
            return None
        pending.extend(source for source in each.all_input_nodes if source not in found)
        found.update(each.all_input_nodes)
    return found


def traced(node: Node) -> Any:
    return node.meta.get("example_value")
