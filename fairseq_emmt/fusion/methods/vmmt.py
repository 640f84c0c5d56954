"""VMMT (Calixto, Rios and Aziz 2019): a Gaussian latent z joins the decoder's input and has to predict the image.

The loss gains -log N(v; f(z), I), less its constant, and KL(posterior || prior). Translation takes the mean of a
distribution that reads the source alone.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.registry import require

Normal = tuple[Tensor, Tensor]  # a mean and a deviation, each (batch, latent)


def _network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class _Gaussian(nn.Module):
    def __init__(self, inputs: int, latent: int) -> None:
        super().__init__()
        self.mean, self.deviation = _network(inputs, latent, latent), _network(inputs, latent, latent)

    def forward(self, x: Tensor) -> Normal:
        return self.mean(x).float(), softplus(self.deviation(x).float()) + 1e-4


class FixedPrior(Fusion):
    """The prior is N(0, I), and the posterior q(z | x) serves in translation too."""

    needs_image = False
    losses = ("image", "kl")

    def __init__(self, backbone: Backbone, latent: int = 0) -> None:
        """`latent` is the width of z; 0 stands for that of the encoder's states."""
        super().__init__(backbone)
        require(latent >= 0, "latent cannot be negative")
        self.latent = latent = latent or backbone.states
        self.from_source, self.to_image = _Gaussian(backbone.states, latent), _network(latent, latent, backbone.image)
        # A Transformer's width is fixed, so what is appended has to be projected back, which is to add a projection.
        self.appended = latent if backbone.name == "lstm" else 0
        self.to_target = None if self.appended else nn.Linear(latent, backbone.target, bias=False)
        self.target_scale = backbone.target**-0.5

    def guess(self, text: Text) -> Normal:
        return self.from_source(text.mean().detach())

    def posterior_and_prior(self, text: Text, batch: Batch) -> tuple[Normal, Normal]:
        mean, deviation = self.guess(text)
        return (mean, deviation), (torch.zeros_like(mean), torch.ones_like(deviation))

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        z = (self.guess(text)[0] if batch.target is None else self._sample(text, batch)).to(self.centre.dtype)
        batch.memory["z"] = (z if self.to_target is None else self.target_scale * self.to_target(z)).unsqueeze(1)
        return text

    def _sample(self, text: Text, batch: Batch) -> Tensor:
        (mean, deviation), (prior_mean, prior_deviation) = self.posterior_and_prior(text, batch)
        ratio, distance = deviation / prior_deviation, (mean - prior_mean) / prior_deviation
        batch.add_loss("kl", ((ratio**2 + distance**2 - 1) / 2 - ratio.log()).sum())
        z = mean + deviation * torch.randn_like(mean)
        error = (self.to_image(z.to(self.centre.dtype)) - batch.vector).float() * self.spread  # in the features' units
        batch.add_loss("image", (error.square().sum(1) * batch.present).sum() / 2)
        return z

    def target_embedding(self, embeddings: Tensor, batch: Batch) -> Tensor:
        z = batch.memory["z"].expand(-1, embeddings.size(1), -1)
        return torch.cat([embeddings, z], 2) if self.appended else embeddings + z


class ConditionalPrior(FixedPrior):
    """The prior p(z | x) is learnt and serves in translation. The posterior also reads the target and the image."""

    def __init__(self, backbone: Backbone, latent: int = 0) -> None:
        super().__init__(backbone, latent)
        self.target_encoder, self.dropout = backbone.new_encoder("target"), backbone.dropout()
        self.from_all = _Gaussian(2 * backbone.states + backbone.image, self.latent)

    def guess(self, text: Text) -> Normal:
        return self.from_source(text.mean())

    def posterior_and_prior(self, text: Text, batch: Batch) -> tuple[Normal, Normal]:
        target = self.target_encoder.read(self.target_encoder.embed(batch.target))
        evidence = torch.cat([text.mean().detach(), target.mean(), self.dropout(batch.vector)], 1)
        return self.from_all(evidence), self.guess(text)
