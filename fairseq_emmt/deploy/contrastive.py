"""A trained model on contrastive pairs in the layout of CoMMuTE (Futeral et al. 2023)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from fairseq_emmt.deploy.trained import Trained
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.contrastive import Contrastive
from fairseq_emmt.formats.fusion import fusion_of
from fairseq_emmt.formats.text import read_lines, squeeze


def contrastive_of_model(
    folder: Path | str,
    checkpoint: Path | str,
    *,
    corpus: Path | str | None = None,
    subword_model: Path | str | None = None,
    images: Path | str | None = None,
) -> Contrastive:
    """Score the raw text of `src.LANG`, `correct.LANG` and `incorrect.LANG` in `folder`.

    A model that reads images gets those that `img.order` names, from `images` or else from the subfolder of that name.
    """
    trained, root = Trained(checkpoint, corpus, subword_model), Path(folder)
    if (inner := root / f"{trained.source_lang}-{trained.target_lang}").is_dir():
        root = inner
    paths = [root / f"src.{trained.source_lang}"]
    paths += [root / f"{name}.{trained.target_lang}" for name in ("correct", "incorrect")]
    texts = [_read_sentences(path) for path in paths]
    for path, text in zip(paths, texts, strict=True):
        if len(text) != len(texts[0]):
            raise InputError(f"{path} has {len(text)} lines but {paths[0]} has {len(texts[0])}")
    pictures = None
    if (fusion := fusion_of(trained.args)) and fusion.needs_image:
        from fairseq_emmt.deploy.pictures import find_images

        pictures = find_images(root / "img.order", Path(images or root / "images"), len(texts[0]), str(paths[0]))
    return Contrastive.of(*zip(*perplexities(trained, list(zip(*texts, strict=True)), pictures, root), strict=True))


@torch.inference_mode()
def perplexities(
    trained: Trained,
    items: Sequence[Sequence[str]],
    images: Sequence[Path | None] | None = None,
    name: object = "the input",
) -> list[list[float]]:
    """For each raw source followed by its translations, their perplexities a token, with `</s>`.

    Each is scored alone, since a batch would change the last digits, and so the winner of a near tie.
    """
    model, reader = trained.model.eval(), None if images is None else trained.picture_reader()

    def encode(side: int, sentence: str, line: int) -> torch.Tensor:
        """(1, length)"""
        dictionary, limit = trained.dictionaries[side], trained.max_positions[side] - 1
        if len(pieces := trained.tokenizers[side].encode(sentence)) > limit:
            raise InputError.at(name, line, f"{len(pieces):,} subwords, over this model's limit of {limit:,}")
        return torch.tensor([[*map(dictionary.index, pieces), dictionary.eos()]])

    found = []
    for line, (source, *translations) in enumerate(tqdm(items, "score", unit="item", delay=2), 1):
        tokens, values = encode(0, source, line), []
        inputs: dict[str, Any] = {"src_tokens": tokens, "src_lengths": torch.tensor([tokens.size(1)])}
        if reader is not None and images is not None:
            inputs |= reader.read([trained.tokenizers[0].tokenize(source)], [images[line - 1]])
        encoded = model.encoder(**inputs)
        for target in (encode(1, translation, line) for translation in translations):
            output = model.decoder(target.roll(1, 1), encoder_out=encoded)  # `</s>` comes first, as in training
            log_probs = model.get_normalized_probs(output, log_probs=True)  # (1, length, vocabulary)
            values.append(float(log_probs.gather(2, target[..., None]).mean().neg().exp()))
        found.append(values)
    return found


def _read_sentences(path: Path) -> list[str]:
    lines = [squeeze(line) for line in read_lines(path)]
    while lines and not lines[-1]:
        lines.pop()
    if not lines or "" in lines:
        raise InputError.at(path, lines.index("") + 1 if lines else 1, "no sentence")
    return lines
