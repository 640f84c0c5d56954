"""The native kernels, against plain torch in float64."""

import os
import shutil

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import kl_div

from fairseq_emmt.fast import native, products
from fairseq_emmt.fast.attention import attend

needs_kernels = pytest.mark.skipif(native.build() is None, reason="the kernels were not built")
dtypes = st.sampled_from([torch.float32, torch.bfloat16])


def assert_near(ours, exact, dtype):
    tolerance = 2e-5 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close(ours, exact, atol=tolerance, rtol=tolerance, check_dtype=False)


@pytest.mark.skipif(not shutil.which("c++") or "EMMT_NO_KERNELS" in os.environ, reason="no kernels are expected")
def test_an_install_with_a_compiler_has_kernels():
    assert native.build() is not None


@needs_kernels
@given(
    lengths=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    batch=st.integers(1, 5),
    heads=st.integers(1, 3),
    dim=st.sampled_from([1, 6, 8, 32, 50]),
    causal=st.booleans(),
    threads=st.sampled_from([1, 2]),
    dtype=dtypes,
)
def test_attention_is_torch_s(lengths, batch, heads, dim, causal, threads, dtype):
    torch.manual_seed(sum(lengths))
    queries, keys = (lengths[0],) * 2 if causal else lengths
    shapes = [(queries, 3)] if causal else [(queries, 1), (keys, 2)]
    inputs = [torch.randn(time, batch, parts * heads * dim).to(dtype) for time, parts in shapes]
    padding, grad = torch.rand(batch, keys) < 0.3, torch.randn(queries, batch, heads * dim).to(dtype)
    bias = torch.randn(queries, keys) + torch.full((queries, keys), -torch.inf).triu(1) if causal else None
    results = []
    torch.set_num_threads(threads)
    for precision in (dtype, torch.double):  # the kernel does not take float64
        leaves = [x.to(precision).detach().requires_grad_() for x in inputs]
        out = attend(leaves, padding, bias, heads, 0.0)
        results.append([out, *torch.autograd.grad(out, leaves, grad.to(precision))])
    torch.set_num_threads(1)
    assert_near(*results, dtype)


@needs_kernels
def test_attention_drops_the_same_weights_in_both_directions():
    torch.manual_seed(0)
    query, key = torch.randn(2, 19, 40, 21, requires_grad=True), torch.randn(21, 40, 21, requires_grad=True)
    query, value = query[0], torch.eye(21)[:, None].repeat(1, 40, 1).requires_grad_()
    out = attend([query, torch.cat([key, value], -1)], None, None, 1, 0.25)  # with these values, the weights
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.015)
    weights = (torch.einsum("tbd,sbd->tbs", query, key) / 21**0.5).softmax(-1) * (out != 0) / 0.75
    plain, grad, leaves = torch.einsum("tbs,sbd->tbd", weights, value), torch.randn_like(out), [query, key, value]
    assert_near(*([x, *torch.autograd.grad(x, leaves, grad)] for x in (out, plain)), torch.float32)


@needs_kernels
@given(st.integers(1, 9), st.integers(2, 70), st.sampled_from([0, 0.1]), st.sampled_from([1, 40]), dtypes)
def test_the_loss_is_fairseq_s(rows, width, smoothing, scale, dtype):
    torch.manual_seed(width)
    logits, target = (scale * torch.randn(rows, width)).to(dtype), torch.randint(width, (rows,))
    exact = logits.double().requires_grad_()
    loss, nll = label_smoothed_nll_loss(exact.log_softmax(1), target, smoothing, reduce=False)
    assert_near(native.smoothed_loss_(logits, target, smoothing), torch.stack([loss, nll], 1), torch.float32)
    assert_near(logits, torch.autograd.grad(loss.sum(), exact)[0], dtype)


@needs_kernels
@given(st.integers(1, 5), st.integers(2, 70), st.sampled_from([0, 0.1]), st.sampled_from([1, 8]), dtypes)
def test_the_loss_of_two_passes_is_r_drop_s(rows, width, smoothing, scale, dtype):
    torch.manual_seed(width)
    logits, target = (scale * torch.randn(2 * rows, width)).to(dtype), torch.randint(width, (rows,)).repeat(2)
    exact = logits.double().requires_grad_()
    log_p = exact.log_softmax(1)
    loss, nll = label_smoothed_nll_loss(log_p, target, smoothing, reduce=False)
    loss = loss + 0.5 * kl_div(log_p.roll(rows, 0), log_p, reduction="none", log_target=True).sum(1)
    assert_near(native.smoothed_loss_(logits, target, smoothing, 0.5), torch.stack([loss, nll], 1), torch.float32)
    assert_near(logits, torch.autograd.grad(loss.sum(), exact)[0], dtype)


@needs_kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_diverging_run_is_not_hidden(dtype):
    logits, projected = torch.zeros(1, 40, dtype=dtype), torch.zeros(3, 1, 12, dtype=dtype)
    logits[0, 7] = projected[0, 0, 0] = torch.nan
    assert native.smoothed_loss_(logits, torch.tensor([0]), 0.0).isnan().all() and logits.isnan().all()
    assert attend([projected], None, None, 1, 0.0)[0].isnan().all()


@needs_kernels
def test_what_does_not_fit_is_refused_before_a_kernel_reads_it():
    with pytest.raises(IndexError):
        native.smoothed_loss_(torch.zeros(1, 4), torch.tensor([4]), 0.0)
    with pytest.raises(ValueError, match="batch size"):
        attend([torch.zeros(3, 4, 8), torch.zeros(3, 2, 16)], None, None, 1, 0.0)
    with pytest.raises(RuntimeError):
        attend([torch.zeros(3, 4, 24)], torch.zeros(4, 2, dtype=torch.bool), None, 1, 0.0)


def needs_products(dtype):
    return pytest.mark.skipif(not products.available(dtype), reason="this processor multiplies through torch")


@st.composite
def matrices(draw, rows, columns, dtype=torch.bfloat16):
    """Small whole numbers, whose sums are exact, inside a border of NaN that shows any read past the edge."""
    turned, layout = draw(st.booleans()), draw(st.sampled_from(["dense", "spaced", "repeated"]))
    rows, columns = (columns, rows) if turned else (rows, columns)
    step = 2 if layout == "spaced" else 1
    x = torch.full((rows + 2, step * columns + 3), torch.nan, dtype=dtype)[1:-1, 1:-2:step]
    x.copy_(torch.randint(-4, 5, (rows, columns)))
    x = x[:1].expand(rows, -1) if layout == "repeated" else x
    return x.t() if turned else x


@pytest.mark.parametrize("dtype", [pytest.param(x, marks=needs_products(x)) for x in (torch.bfloat16, torch.float32)])
@given(st.data(), st.tuples(*[st.sampled_from([0, 1, 2, 7, 16, 31, 32, 33, 64, 65, 150])] * 3))
def test_a_product_is_exact_for_any_shape_and_layout(dtype, data, sizes):
    torch.manual_seed(sum(sizes))
    left, right = data.draw(matrices(*sizes[:2], dtype)), data.draw(matrices(*sizes[1:], dtype))
    bias, exact = torch.randint(-4, 5, sizes[2:]).float(), left.float() @ right.float()
    assert torch.equal(products.product(left, right, bias), (exact + bias).to(dtype))
    total = products.add_product(None, left, right)
    assert torch.equal(total, exact) and torch.equal(products.add_product(total, left, right), 2 * exact)


@needs_products(torch.bfloat16)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_linear_layer_is_autocast_s(dtype):
    torch.manual_seed(1)
    inputs, results = [torch.randn(3, 5, 41).to(dtype), torch.randn(37, 41) / 6, torch.randn(37)], []
    grad = torch.randn(37, 3, 5).permute(1, 2, 0).bfloat16() / 4
    for linear in (products.linear, torch.nn.functional.linear):
        leaves = [x.clone().requires_grad_() for x in inputs]
        with torch.autocast("cpu"):
            out = linear(*leaves)
        results.append([out, *torch.autograd.grad(out, leaves, grad)])
    torch.testing.assert_close(*results, atol=2e-2, rtol=2e-2)
    with pytest.raises(ValueError, match="cannot multiply"), torch.autocast("cpu"):
        products.linear(inputs[0][..., 1:], *inputs[1:])
