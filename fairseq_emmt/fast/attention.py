"""fairseq's attention with one projection for all its inputs, and no copies between layouts."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairseq_emmt.fast import native
from fairseq_emmt.fast.products import linear

# cuDNN's attention plans anew for every shape, and sentences come in hundreds.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class FusedAttention(MultiheadAttention):
    """Step-by-step decoding, and any call that wants the weights, stays with the stock code."""

    @staticmethod
    def suits(attention: MultiheadAttention) -> bool:
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        return (
            (attention.self_attention or attention.encoder_decoder_attention)
            and not (attention.add_zero_attn or attention.use_xformers or attention.bias_k is not None)
            # Quantisation noise works through hooks, which a joined projection would pass by.
            and all(part.bias is not None and not part._forward_pre_hooks for part in projections)
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor | None,
        value: Tensor | None,
        key_padding_mask: Tensor | None = None,
        incremental_state: Any = None,
        need_weights: bool = True,
        static_kv: bool = False,
        attn_mask: Tensor | None = None,
        before_softmax: bool = False,
        need_head_weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """`query` and `key` are (time, batch, dim), the padding (batch, keys) and `attn_mask` (queries, keys)."""
        special = need_weights or before_softmax or need_head_weights or self.beam_size > 1
        if special or incremental_state is not None or key is None:
            options = (need_weights, static_kv, attn_mask, before_softmax, need_head_weights)
            return super().forward(query, key, value, key_padding_mask, incremental_state, *options)
        if self.self_attention:
            projected = [_project(query, self.q_proj, self.k_proj, self.v_proj)]
        else:
            projected = [self.q_proj(query), _project(key, self.k_proj, self.v_proj)]
        rate = self.dropout_module.p if self.training or self.dropout_module.apply_during_inference else 0.0
        return self.out_proj(attend(projected, key_padding_mask, attn_mask, self.num_heads, rate)), None


def _project(x: Tensor, *parts: nn.Linear) -> Tensor:
    return linear(x, torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))


def _split(projected: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return projected[0].chunk(3, -1) if len(projected) == 1 else (projected[0], *projected[1].chunk(2, -1))


def attend(projected: Sequence[Tensor], padding: Tensor | None, bias: Tensor | None, heads: int, rate: float) -> Tensor:
    """Scaled dot-product attention with dropout on its weights, giving (queries, batch, width).

    `projected` is queries, keys and values side by side, (time, batch, 3 * width), or queries and then the
    other two. `padding` (batch, keys) is true at padding, and `bias` (queries, keys) is added to the scores.
    """
    if native.handles(projected[0]) and projected[0].dtype == projected[-1].dtype and rate < 1:
        return _NativeAttention.apply(padding, bias, heads, native.Dropout.draw(rate), *projected)
    query, key, value = (x.unflatten(-1, (heads, -1)).permute(1, 2, 0, 3) for x in _split(projected))
    mask = None if bias is None else bias.to(query.dtype)
    if padding is not None:
        padding = padding.bool()[:, None, None]
        mask = ~padding if mask is None else torch.where(padding, -torch.inf, mask)
    with sdpa_kernel(_BACKENDS):
        out = functional.scaled_dot_product_attention(query, key, value, mask, rate)  # (batch, heads, queries, dim)
    return out.permute(2, 0, 1, 3).flatten(2)


class _NativeAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, padding: Tensor | None, bias: Tensor | None, heads: int, mask: native.Dropout, *projected: Tensor
    ) -> Tensor:
        dense = [x.contiguous() for x in projected]
        ctx.save_for_backward(*dense)
        ctx.options = (padding, bias, heads, mask)
        inputs = _split(dense)
        out = inputs[0].new_empty(inputs[0].shape)
        native.attention_([*inputs, out], *ctx.options)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        dense = ctx.saved_tensors
        grads = [torch.empty_like(x) for x in dense]
        native.attention_([*_split(dense), grad_out.contiguous(), *_split(grads)], *ctx.options)
        return None, None, None, None, *grads
