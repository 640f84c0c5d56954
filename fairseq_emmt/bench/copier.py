"""A model to time when the user has none: the paper's Transformer, with weights set so that it copies its input.

Random weights would not do, since such a model never ends a sentence. Dense products take the same time
whatever their values, and a copy is as long as a translation.
"""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary

from fairseq_emmt import register
from fairseq_emmt.compat.storage import save_checkpoint
from fairseq_emmt.core.checkpoint import build_model
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.prepare.text import prepare

WORDS, MEAN_LENGTH = 9_996, 14  # Multi30K's, in subwords


def write_copy_corpus(folder: Path) -> Corpus:
    """Random sentences of Multi30K's shape, each its own translation."""
    random = np.random.default_rng(0)
    weights = 1 / np.arange(1, WORDS + 1)  # Zipf's law
    for split, count in {"train": 5000, "valid": 200, "test": 1000}.items():
        lengths = 3 + random.poisson(MEAN_LENGTH - 3, count)
        sentences = np.split(random.choice(WORDS, lengths.sum(), p=weights / weights.sum()), lengths.cumsum()[:-1])
        if split == "train":
            sentences += np.array_split(random.permutation(WORDS), WORDS // MEAN_LENGTH)
        for lang in ("en", "de"):
            write_lines(folder / f"{split}.{lang}", (" ".join(f"w{word}" for word in words) for words in sentences))
    data: dict[str, Any] = {"train": folder / "train", "valid": folder / "valid", "tests": {"test": folder / "test"}}
    return prepare(folder / "corpus", "en", "de", pretokenized=True, subwords="none", **data)


def write_copier(corpus: Corpus, path: Path, **sizes: int) -> Path:
    """Write the checkpoint for a corpus with a joined dictionary. `sizes` change the architecture's options."""
    register()
    options = ("encoder_normalize_before", "decoder_normalize_before", "encoder_learned_pos", "decoder_learned_pos")
    args = Namespace(arch="emmt_transformer", share_all_embeddings=True, **dict.fromkeys(options, True), **sizes)
    torch.manual_seed(0)
    model = build_model(args, [Dictionary.load(str(corpus.root / f"bin/dict.{corpus.source_lang}.txt"))] * 2)
    _set_copying_weights(model)
    cfg = {"model": args, "task": {"data": str(corpus.root.resolve() / "bin")}}
    save_checkpoint({"cfg": cfg, "model": model.state_dict(), "optimizer_history": []}, path)
    return path


@torch.no_grad()
def _set_copying_weights(model: Any) -> None:
    """A state's first features hold its position and the rest its word. One attention fetches the word."""
    attention = model.decoder.layers[-1].encoder_attn
    width, head = attention.embed_dim, attention.head_dim
    for name, parameter in model.named_parameters():
        if ".out_proj." in name or ".fc2." in name or name.endswith("_proj.bias"):
            parameter.zero_()  # every block now passes its input on
    words = model.decoder.embed_tokens.weight  # (vocabulary, width), also the output layer
    words[:, :head] = 0
    words.copy_(torch.nn.functional.normalize(words))
    # The last feature tells `</s>` from all words, so that a sentence's beams end together, as a translator's do.
    words[:, -1] = -0.1
    words[model.decoder.dictionary.eos()] = 1.5 * torch.eye(width)[-1]
    places = torch.zeros_like(model.decoder.embed_positions.weight)
    places[:, :head] = torch.nn.functional.normalize(torch.randn(len(places), head)) * width**0.5
    for half in (model.encoder, model.decoder):
        half.embed_positions.weight.copy_(places)
    read_position = torch.eye(head, width).repeat(attention.num_heads, 1)  # (width, width), the same in each head
    attention.q_proj.weight.copy_(1.5 * read_position)
    attention.k_proj.weight.copy_(1.5 * read_position)
    attention.v_proj.weight.copy_(torch.diag((torch.arange(width) >= head).float()))
    attention.out_proj.weight.copy_(10 * torch.eye(width))
    model.decoder.layer_norm.weight.fill_(1.3)
