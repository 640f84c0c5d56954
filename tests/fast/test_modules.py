import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import kl_div

from fairseq_emmt.fast import native
from fairseq_emmt.fast.dropout import CheapDropout
from fairseq_emmt.fast.output_loss import output_loss


@given(st.integers(1, 150), st.sampled_from([3, 50, 40000]), st.sampled_from([0, 0.1]), st.booleans())
def test_the_chunked_loss_is_fairseq_s(length, vocabulary, smoothing, biased):
    torch.manual_seed(length)
    shapes = [(1, length, 4), (vocabulary, 4), (vocabulary,)][: 2 + biased]
    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    target = torch.randint(0, min(vocabulary, 6), (1, length))
    ours = output_loss(inputs[0], inputs[1], inputs[2] if biased else None, target, smoothing, pad=1)
    stock = label_smoothed_nll_loss(torch.nn.functional.linear(*inputs)[0].log_softmax(-1), target[0], smoothing, 1)
    torch.testing.assert_close(ours, stock)
    torch.testing.assert_close(torch.autograd.grad(3 * ours[0], inputs), torch.autograd.grad(3 * stock[0], inputs))


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_cheap_dropout_drops_independently_at_its_rate(rate, kernels, monkeypatch):
    if not kernels:
        monkeypatch.setattr(native, "handles", lambda x: False)
    torch.manual_seed(0)
    dropout, ones = CheapDropout(rate), torch.ones(100_001, 4, requires_grad=True)
    output = dropout(ones)
    dropped = (output == 0).float()
    assert dropped.mean(0).tolist() == pytest.approx([rate] * 4, abs=0.005)
    assert (torch.corrcoef(dropped.t()) - torch.eye(4)).abs().max() < 0.015
    assert output.max().item() == pytest.approx(1 / (1 - rate), rel=1e-4)
    assert torch.equal(torch.autograd.grad(output.sum(), ones)[0], output)
    assert ((dropout(ones) == 0) * dropped).mean().item() == pytest.approx(rate**2, abs=0.003)
    assert torch.equal(dropout.eval()(ones), ones)


@settings(max_examples=12)
@given(st.integers(1, 150), st.sampled_from([3, 50, 40000]), st.sampled_from([0, 0.1]))
def test_the_consistency_loss_is_r_drop_s(length, vocabulary, smoothing):
    torch.manual_seed(length)
    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in [(2, length, 4), (vocabulary, 4)]]
    target = torch.randint(0, min(vocabulary, 6), (1, length))
    ours, _ = output_loss(*inputs, None, target, smoothing, pad=1, consistency=2.5)
    p, q = torch.nn.functional.linear(*inputs).log_softmax(-1)
    entropies = sum(label_smoothed_nll_loss(each, target[0], smoothing, 1)[0] for each in (p, q))
    divergences = sum(kl_div(a, b, reduction="none", log_target=True) for a, b in ((p, q), (q, p)))
    published = entropies + 5 * divergences[target[0] != 1].sum() / 2
    torch.testing.assert_close(2 * ours, published)
    torch.testing.assert_close(torch.autograd.grad(2 * ours, inputs), torch.autograd.grad(published, inputs))
