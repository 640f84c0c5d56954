"""A public model in an export: as transformers saves it, and as CTranslate2 runs it."""

import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctranslate2.converters.transformers import TransformersConverter

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.pretrained.public import load_public


def save_public(model: Any, tokenizers: Sequence[Tokenizer], folder: Path) -> None:
    """An ordinary folder of transformers, whose tokeniser and `generate` are set to the model's languages."""
    public, (source, target) = model.as_public(), (tokenizer.settings["pretrained"] for tokenizer in tokenizers)
    with zipfile.ZipFile(io.BytesIO(tokenizers[0].model or b"")) as archive:
        archive.extractall(folder)
    tokenizer = load_public(str(folder), "AutoTokenizer")
    if hasattr(tokenizer, "src_lang"):
        tokenizer.src_lang, tokenizer.tgt_lang = (frame["start"][-1].strip("_") for frame in (source, target))
        tokenizer.save_pretrained(folder)
    start, *forced = tokenizer.convert_tokens_to_ids(target["start"])
    public.generation_config.update(
        decoder_start_token_id=start, forced_bos_token_id=next(iter(forced), None), num_beams=5, max_length=512
    )
    if public.config.model_type == "marian":  # whose padding has a row that was never trained as an output
        public.generation_config.update(bad_words_ids=[[tokenizer.pad_token_id]], renormalize_logits=True)
    if public.config.model_type == "mbart":  # which it always does, but CTranslate2 asks
        public.config.normalize_before = True
    public.save_pretrained(folder)


class _Converter(TransformersConverter):
    def load_model(self, model_class: Any, folder: str, **options: Any) -> Any:
        model = super().load_model(model_class, folder, **options)
        if model.config.model_type == "marian":
            _do_without_padding(model)
        return model


def _do_without_padding(marian: Any) -> None:
    """CTranslate2 drops Marian's last row, as that of `<pad>`, and starts an output from zeros in its place.

    Training in transformers moves that row, so it becomes part of the first position. It also adds tokens after it.
    """
    decoder, padding = marian.get_decoder(), marian.config.pad_token_id
    decoder.embed_positions.weight[0] += (
        decoder.embed_scale * decoder.embed_tokens.weight[marian.config.decoder_start_token_id]
    )
    marian.final_logits_bias[0, padding] = -1e4
    if padding != marian.config.vocab_size - 1:
        marian.resize_token_embeddings(marian.config.vocab_size + 1, mean_resizing=False)
        marian.config.vocab_size -= 1


def convert_public(tokenizers: Sequence[Tokenizer], public: Path, folder: Path, int8: bool) -> dict[str, list[str]]:
    """Write CTranslate2's model, and return what its caller has to put around a source and before an output."""
    _Converter(str(public)).convert(str(folder), quantization="int8" if int8 else None, force=True)
    source, target = (tokenizer.settings["pretrained"] for tokenizer in tokenizers)
    config = json.loads((folder / "config.json").read_bytes())
    for key, token in (("decoder_start_token", target["start"][0]), ("bos_token", "<s>")):
        config[key] = config[key] or token  # the converter leaves these open for mBART
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    return {"before": source["before"], "after": ["</s>", *source["after"]], "prefix": target["start"][1:]}
