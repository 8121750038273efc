"""Whole models with random weights. `maker.py` describes a case."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torchvision
from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

if TYPE_CHECKING:
    from maker import Maker, Program


def bert(m: Maker) -> Program:
    config = BertConfig(
        num_hidden_layers=m.size(12, 1), hidden_size=m.size(768, 48), intermediate_size=m.size(3072, 96)
    )
    model = m.module(BertModel(config))
    return lambda ids: model(ids).last_hidden_state, [m.index(30000, m.size(16, 2), m.size(256, 13))]


def llama(m: Maker) -> LlamaForCausalLM:
    return LlamaForCausalLM(
        LlamaConfig(
            num_hidden_layers=m.size(8, 1),
            hidden_size=m.size(2048, 64),
            intermediate_size=m.size(8192, 160),
            num_attention_heads=m.size(32, 4),
            num_key_value_heads=m.size(8, 2),
            vocab_size=m.size(32000, 301),
            use_cache=False,
        )
    )


def llama_prefill(m: Maker) -> Program:
    model = m.module(llama(m))
    return lambda ids: model(ids).logits, [m.index(300, m.size(2, 1), m.size(1024, 19))]


def llama_one_token(m: Maker) -> Program:
    model = m.module(llama(m))
    return lambda ids: model(ids).logits, [m.index(300, 1, 1)]


def llama_train(m: Maker) -> Program:
    model = m.module(llama(m), train=True)
    return lambda ids: model(ids, labels=ids).loss, [m.index(300, m.size(4, 1), m.size(512, 19))]


def resnet50(m: Maker) -> Program:
    side = m.size(224, 32)
    return m.module(torchvision.models.resnet50()), [m.randn(m.size(32, 1), 3, side, side)]


def convnext(m: Maker) -> Program:
    side = m.size(224, 32)
    return m.module(torchvision.models.convnext_tiny()), [m.randn(m.size(32, 1), 3, side, side)]


MODELS = [bert, llama_prefill, llama_one_token, llama_train, resnet50, convnext]
