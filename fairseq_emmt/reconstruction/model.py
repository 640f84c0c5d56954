"""What EMMT adds to a backbone: something to read in the place of a hidden word, and a decoder that rebuilds."""

from argparse import Namespace
from typing import Any

import torch
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, FairseqIncrementalDecoder
from torch import Tensor, nn

from fairseq_emmt.core.model import Backbone
from fairseq_emmt.errors import InputError
from fairseq_emmt.reconstruction.options import OBJECT_FILLERS, Reconstruction, reconstruction_of


class Reconstructing(Backbone):
    """A mixin for a backbone. Its own weights are under `filler` and `reconstruction_decoder`."""

    filler: "Filler"
    reconstruction_decoder: FairseqIncrementalDecoder | None

    def add_reconstruction(self, args: Namespace) -> None:
        """Add the parts that the task recorded in `args`; none for a text-only model."""
        settings = reconstruction_of(args)
        if settings is None:
            return
        source, words = self.encoder.dictionary, self.encoder.embed_tokens
        self.filler = build_filler(settings, words, args.object_dropout)
        if settings.scheme == "SR":
            self.reconstruction_decoder = self.new_decoder(args, source, words)
        elif settings.scheme == "SS":
            self.reconstruction_decoder = self._tagged_decoder(args)
        else:
            self.reconstruction_decoder = None

    def _tagged_decoder(self, args: Namespace) -> FairseqIncrementalDecoder:
        """The translation decoder's own layers, started from the source language's tag.

        Translation keeps the ordinary start, so every stock command gets the target language.
        """
        dictionary = self.decoder.dictionary
        if self.encoder.dictionary != dictionary:
            raise InputError(
                "--scheme SS writes both languages with one decoder, so it needs a joined dictionary; "
                "this data has two. Use SR or T, or binarise with --joined-dictionary"
            )
        self.join_embeddings()
        twin = self.new_decoder(args, dictionary, self.decoder.embed_tokens)
        for name, layer in self.decoder.named_children():
            setattr(twin, name, layer)
        twin.embed_tokens = TaggedEmbedding(self.decoder.embed_tokens, dictionary.eos())
        return twin

    def reconstructor(self) -> FairseqEncoderDecoderModel:
        """The second task as an ordinary model that shares our weights, as fairseq's search needs it."""
        decoder = self.reconstruction_decoder or self.decoder
        return FairseqEncoderDecoderModel(DegradedEncoder(self.encoder, self.filler), decoder)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        target: Tensor | None = None,
        smoothing: float = 0.0,
        slots: Tensor | None = None,
        objects: Tensor | None = None,
        **inputs: Any,
    ) -> Any:
        """Translate, or rebuild if the batch has `slots`, which with `objects` are as in `ReconstructionDataset`.

        Both tasks enter here, as DistributedDataParallel needs.
        """
        if slots is None:
            return super().forward(src_tokens, src_lengths, prev_output_tokens, target, smoothing, **inputs)
        model = self.reconstructor()
        encoded = model.encoder(src_tokens, src_lengths, slots, objects)
        return self.decode(model.decoder, prev_output_tokens, encoded, target)


class DegradedEncoder(FairseqEncoder):
    """The shared encoder, reading a source whose hidden words are filled in."""

    def __init__(self, encoder: FairseqEncoder, filler: "Filler") -> None:
        super().__init__(encoder.dictionary)
        self.encoder, self.filler = encoder, filler

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, slots: Tensor, objects: Tensor | None = None) -> Any:
        embeddings = self.filler(self.encoder.embed_tokens(src_tokens), slots, objects)
        return self.encoder(src_tokens, src_lengths, token_embeddings=embeddings)

    def reorder_encoder_out(self, encoder_out: Any, new_order: Tensor) -> Any:
        return self.encoder.reorder_encoder_out(encoder_out, new_order)

    def max_positions(self) -> int:
        return self.encoder.max_positions()


class Filler(nn.Module):
    """Random words need nothing here: the dataset has already swapped their ids."""

    def forward(self, embeddings: Tensor, slots: Tensor, objects: Tensor | None) -> Tensor:
        """Fill `embeddings` (batch, source, dim) where `slots` (batch, source) is not negative."""
        return embeddings


class MaskFiller(Filler):
    def __init__(self, dim: int, std: float) -> None:
        super().__init__()
        self.mask = nn.Parameter(torch.randn(dim) * std)

    def forward(self, embeddings: Tensor, slots: Tensor, objects: Tensor | None) -> Tensor:
        return torch.where(slots.unsqueeze(-1) >= 0, self.mask.to(embeddings.dtype), embeddings)


class ObjectFiller(Filler):
    """Dropout(W · object), from `objects` (rows, width).

    Objects are divided by one constant, their usual length. W absorbs it, so the model is the paper's, but a
    projection starts at a word embedding's scale whichever network made the features.
    """

    def __init__(self, width: int, norm: float, dim: int, std: float, dropout: float) -> None:
        super().__init__()
        self.scale = 1 / norm
        self.projection = nn.Linear(width, dim, bias=False)
        self.dropout = nn.Dropout(dropout)
        nn.init.normal_(self.projection.weight, std=std)

    def forward(self, embeddings: Tensor, slots: Tensor, objects: Tensor | None) -> Tensor:
        if objects is None:
            raise ValueError("this model rebuilds sentences from object vectors, and the batch has none")
        projected = self.projection(objects.to(embeddings.dtype) * self.scale)  # (rows, dim)
        # Unlike indexing, an embedding lookup sums its gradients in a fixed order.
        visual = self.dropout(nn.functional.embedding(slots.clamp(min=0), projected))
        return torch.where(slots.unsqueeze(-1) >= 0, visual.to(embeddings.dtype), embeddings)


def build_filler(settings: Reconstruction, words: nn.Embedding, dropout: float) -> Filler:
    dim, std = words.embedding_dim, words.weight.std().item()
    if settings.filler in OBJECT_FILLERS:
        return ObjectFiller(settings.object_width, settings.object_norm, dim, std, dropout)
    return MaskFiller(dim, std) if settings.filler == "mlm" else Filler()


class TaggedEmbedding(nn.Module):
    """For scheme SS: a decoder's own word table, with a learnt vector in the place of its start symbol.

    fairseq starts every output from `</s>`, which a decoder reads nowhere else. As a parameter the tag needs
    no dictionary entry, so it can never be output and a user's dictionary keeps its size.
    """

    def __init__(self, words: nn.Embedding, start_symbol: int) -> None:
        super().__init__()
        self.words, self.start_symbol = words, start_symbol
        self.tag = nn.Parameter(torch.randn(words.embedding_dim) * words.weight.std().item())

    @property
    def weight(self) -> Tensor:
        """(vocabulary, dim), for a tied output layer."""
        return self.words.weight

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, time) to (batch, time, dim)."""
        return torch.where(tokens.unsqueeze(-1) == self.start_symbol, self.tag, self.words(tokens))
