"""Every method on every backbone, the checks that they pass, and their equations."""

import copy

import pytest
import torch
from torch import distributions, nn

import fairseq_emmt
from fairseq_emmt.errors import InputError
from fairseq_emmt.fast.tuning import tune
from fairseq_emmt.fusion import Fusion, Text, registry
from fairseq_emmt.fusion.checks import BACKBONES, Trial, check_fusion
from fairseq_emmt.fusion.hooks import batch_of
from fairseq_emmt.fusion.registry import OURS, fusion_class, read_options

fairseq_emmt.register()

REFUSED = {
    ("dec-init", "transformer"),
    ("encdec-init", "transformer"),
    ("multimodal-self-attention", "lstm"),
    ("graph", "lstm"),
}
CELLS = [(name, backbone) for name in OURS for backbone in BACKBONES if (name, backbone) not in REFUSED]
VARIANTS = [
    ("dec-init", "lstm", "add=true"),
    ("encdec-init", "lstm", "decoder=false"),
    ("multimodal-self-attention", "transformer", "keys=states"),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def faults(*arguments):
    results = list(check_fusion(*arguments))
    assert len(results) == 6
    return {check: fault for _, check, fault in results if fault}


@pytest.mark.parametrize("name, backbone, options", [*((*cell, "") for cell in CELLS), *VARIANTS])
def test_every_method_keeps_the_contract(name, backbone, options):
    assert faults(name, options, [backbone]) == {}


@pytest.mark.parametrize("name, backbone", sorted(REFUSED))
def test_other_combinations_are_refused_with_the_reason(name, backbone):
    with pytest.raises(InputError, match=f"does not go with --arch emmt_{backbone}: .* (has none|Transformer's)"):
        Trial(name, "", backbone)


class Shift(Fusion):
    def __init__(self, backbone):
        super().__init__(backbone)
        self.shift = nn.Linear(backbone.image, backbone.states)

    def after_encoder(self, text, batch):
        return text.having(self.change(text.states) + self.shift(batch.vector))

    def change(self, states):
        return states


def broken(**members):
    return type("Broken", (Shift,), members)


def with_extra(make):
    def __init__(self, backbone):
        Shift.__init__(self, backbone)
        self.extra = make()

    return __init__


@pytest.mark.parametrize(
    "method, caught_by",
    [
        (broken(__init__=with_extra(lambda: nn.Linear(1, 1))), "training reaches"),
        (broken(__init__=with_extra(lambda: torch.rand(()).item()), change=lambda self, x: x * self.extra), "a saved"),
        (broken(target_embedding=lambda self, x, batch: x.cumsum(1)), "the scores of beam search"),
        (broken(change=lambda self, x: x + x.mean(0)), "padding"),
        (broken(needs_image=False), "the image changes"),
        (broken(change=lambda self, x: x if x.isfinite().all() else 0), "a training pass"),
    ],
)
def test_each_check_catches_its_fault(monkeypatch, method, caught_by):
    monkeypatch.setitem(registry._registered, "broken", method)
    assert [check[: len(caught_by)] for check in faults("broken", "", ["transformer"])] == [caught_by]


def losses_and_gradients(trial, model, rdrop=0.0):
    torch.manual_seed(1)
    sums = trial.sums(trial.inputs(), model, rdrop)
    gradients = torch.autograd.grad(sums["loss"], list(model.parameters()), materialize_grads=True, allow_unused=True)
    return sums, torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize("name, backbone", CELLS)
def test_the_tuned_step_equals_the_plain_one(name, backbone):
    trial = Trial(name, "dropout=0" * (name == "selective-attention"), backbone, dropout=0.0)
    tuned = copy.deepcopy(trial.model)
    tune(tuned)
    plain, fast = (losses_and_gradients(trial, model) for model in (trial.model, tuned))
    torch.testing.assert_close(fast, plain, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name, backbone", CELLS)
def test_every_method_stays_finite_in_float16_and_with_r_drop_in_bf16(name, backbone):
    """One sentence has no image, and the others' features are float16, as they are stored."""
    trial = Trial(name, "", backbone)
    tune(trial.model)
    with torch.autocast("cpu", torch.bfloat16):
        assert trial.sums(trial.inputs(), rdrop=1.0)["loss"].isfinite()
    sums, gradients = losses_and_gradients(trial, trial.model.half())
    assert sums["loss"].isfinite() and not gradients.isnan().any()


def test_two_passes_of_r_drop_count_a_method_s_loss_once():
    trial = Trial("deliberation", "", "transformer", dropout=0.0)
    once, twice = (losses_and_gradients(trial, trial.model, alpha) for alpha in (0.0, 1.0))
    torch.testing.assert_close(twice, once, atol=1e-3, rtol=1e-3)


def encoded(trial, inputs, **more):
    """The encoder's output with the method, its batch, and the text that the backbone alone makes."""
    encoder, tokens = trial.model.eval().encoder, inputs["src_tokens"]
    images = {name: value for name, value in inputs.items() if name.startswith("image")}
    output = encoder(tokens, inputs["src_lengths"], **images, **more)
    return output, batch_of(output), encoder.read(encoder.embed(tokens))


def test_gated_follows_its_equation_and_logs_the_mean_over_pictured_words():
    trial = Trial("gated", "", "transformer")
    output, batch, text = encoded(trial, inputs := trial.inputs())
    method, gates = trial.model.fusion, []
    for row, position in (inputs["src_tokens"] != 1).nonzero().tolist():
        h, u = text.states[position, row], method.projection(inputs["images"][row, 0].float())
        gate = method.gate(torch.cat([h, u])).sigmoid()
        torch.testing.assert_close(output["encoder_out"][0][position, row], h + gate * u)
        gates += [] if inputs["image_padding"][row, 0] else [gate.mean()]
    total, count = batch.results((), ("gate",))[1]["gate"]
    assert count == len(gates) and (total / count).item() == pytest.approx(torch.stack(gates).mean().item())


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("name", ["gated", "selective-attention", "gumbel-attention", "doubly-attentive"])
def test_a_closed_gate_leaves_the_text_baseline(name, backbone):
    trial, baseline = Trial(name, "", backbone), Trial("imagination", "", backbone).model
    weights = {key: value for key, value in trial.model.state_dict().items() if not key.startswith("fusion.")}
    assert all(key.startswith("fusion.") for key in nn.Module.load_state_dict(baseline, weights, False).missing_keys)
    for key, weight in trial.model.fusion.named_parameters():
        if key.startswith("gate") and key.endswith("bias"):
            nn.init.constant_(weight, -50)
    torch.testing.assert_close(trial.scores(trial.inputs()), trial.scores(trial.inputs(), baseline))


def test_imagination_s_loss_is_the_mean_over_pairs_of_pictured_sentences():
    trial = Trial("imagination", "margin=0.2,weight=3", "lstm")
    _, batch, text = encoded(trial, inputs := trial.inputs(), target=inputs["target"])
    rows, cosine = batch.present.nonzero()[:, 0].tolist(), nn.CosineSimilarity(0)
    lengths, images = inputs["src_lengths"], inputs["images"][:, 0].float()
    imagined = {b: trial.model.fusion.prediction(text.states[: lengths[b], b].mean(0)).tanh() for b in rows}
    hinges = [
        sum((0.2 - cosine(imagined[b], images[b]) + cosine(imagined[i], images[j])).relu() for i, j in ((b, c), (c, b)))
        for b in rows
        for c in rows
        if b != c
    ]
    expected = 3 * lengths[rows].sum() * torch.stack(hinges).mean()
    torch.testing.assert_close(batch.results(("imagination",), ())[0]["imagination"], expected)


@pytest.mark.parametrize("name", ["vmmt-c", "vmmt-f"])
def test_the_variational_methods_divergence_is_torch_s(name):
    trial = Trial(name, "latent=5", "lstm")
    _, batch, text = encoded(trial, inputs := trial.inputs(), target=inputs["target"])
    pair = (distributions.Normal(*normal) for normal in trial.model.fusion.posterior_and_prior(text, batch))
    torch.testing.assert_close(batch.results(("image", "kl"), ())[0]["kl"], distributions.kl_divergence(*pair).sum())
    assert trial.model.decoder.layers[0].input_size == 10 + 16 + 5


def test_image_positions_give_no_keys_so_the_words_states_do_not_depend_on_them():
    trial = Trial("multimodal-self-attention", "keys=states", "transformer")
    output, _, text = encoded(trial, trial.inputs())
    real = ~text.padding.t()
    torch.testing.assert_close(output["encoder_out"][0][: len(real)][real], text.states[real])


def test_in_one_layer_of_the_graph_only_linked_words_hear_from_the_image():
    trial = Trial("graph", "", "transformer", encoder_layers=1)
    inputs, other = trial.inputs(), trial.inputs(images=trial.draw_images(2))
    first, second = (encoded(trial, each)[0]["encoder_out"][0] for each in (inputs, other))
    assert torch.equal((first != second).any(2).t(), inputs["image_links"] >= 0)


def test_a_thread_of_parallel_rcnn_is_the_sentence_after_one_picture():
    trial = Trial("parallel-rcnn", "regions=1", "lstm")
    (states, hidden, *_), batch, _ = encoded(trial, inputs := trial.inputs([1]))
    encoder, pictures = trial.model.encoder, trial.model.fusion.projection(batch.vectors[0, :2])
    words, no = encoder.embed(inputs["src_tokens"]), torch.tensor([[False]])
    threads = [encoder.read(Text(picture.view(1, 1, -1), no).followed_by(words)) for picture in pictures]
    torch.testing.assert_close(states, torch.cat([thread.states for thread in threads]))
    torch.testing.assert_close(hidden, (threads[0].recurrent[0] + threads[1].recurrent[0]) / 2)


def test_a_draft_does_not_see_the_reference():
    trial = Trial("deliberation", "", "transformer")
    inputs = trial.inputs()
    drafts = [encoded(trial, inputs, **more)[1].memory["draft"] for more in ({}, {"target": inputs["target"]})]
    torch.testing.assert_close(*drafts)


def test_options_take_their_defaults_types():
    assert read_options("imagination", " margin = 1 ,") == {"margin": 1.0, "weight": 1.0}
    assert read_options("dec-init", "add=True") == {"add": True}
    for name, text, message in [
        ("gated", "add=true", "has no option 'add'; it has none"),
        ("dec-init", "add=0", "like False, not '0'"),
        ("imagination", "margin=nan", "like 0.1"),
        ("gumbel-attention", "temperature=0", "must be positive"),
    ]:
        with pytest.raises(InputError, match=message):
            Trial(name, text, "lstm")
    with pytest.raises(InputError, match="no fusion method 'gate'; the methods are parallel-rcnn"):
        fusion_class("gate")
