"""A public model made ready to translate as it is, and the export of one that was trained further."""

import io
import json
import zipfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq import models

from fairseq_emmt import register
from fairseq_emmt.core.checkpoint import model_args
from fairseq_emmt.core.model import Dictionaries
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.deploy.trained import Trained
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import start_record
from fairseq_emmt.pretrained.public import PublicModel
from fairseq_emmt.pretrained.task import start_from


class Untouched(Trained):
    """A public model, as a checkpoint before its first update would give it."""

    def __init__(self, name: str, langs: Sequence[Any]) -> None:
        if not all(langs):
            raise InputError(f"{name} is a public model, so name its languages with -s and -t")
        register()
        public = PublicModel(name)
        self.path, (self.source_lang, self.target_lang) = Path(name), langs
        self.tokenizers, words = public.tokenizers(langs), public.dictionary()
        self.args, self.dictionaries = model_args({"args": Namespace(arch="emmt_pretrained")}, name), [words, words]
        start_record(self.args, Dictionaries(words, words))
        start_from(public, [tokenizer.settings["pretrained"] for tokenizer in self.tokenizers], words, self.args)
        self.model = models.build_model(self.args, Dictionaries(words, words)).eval()


def save_public(model: Any, tokenizers: Sequence[Tokenizer], folder: Path) -> None:
    """An ordinary folder of transformers, whose tokeniser and `generate` are set to the model's languages."""
    public, (source, target) = model.as_public(), (tokenizer.settings["pretrained"] for tokenizer in tokenizers)
    with zipfile.ZipFile(io.BytesIO(tokenizers[0].model or b"")) as archive:
        archive.extractall(folder)
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if hasattr(tokenizer, "src_lang"):
        tokenizer.src_lang, tokenizer.tgt_lang = (frame["start"][-1].strip("_") for frame in (source, target))
        tokenizer.save_pretrained(folder)
    start, *forced = tokenizer.convert_tokens_to_ids(target["start"])
    public.generation_config.update(
        decoder_start_token_id=start, forced_bos_token_id=next(iter(forced), None), num_beams=5, max_length=512
    )
    if public.config.model_type == "mbart":  # which it always does, but CTranslate2 asks
        public.config.normalize_before = True
    public.save_pretrained(folder)


def convert_public(tokenizers: Sequence[Tokenizer], public: Path, folder: Path, int8: bool) -> dict[str, list[str]]:
    """Write CTranslate2's model, and return what its caller has to put around a source and before an output."""
    from ctranslate2.converters.transformers import TransformersConverter

    TransformersConverter(str(public)).convert(str(folder), quantization="int8" if int8 else None, force=True)
    source, target = (tokenizer.settings["pretrained"] for tokenizer in tokenizers)
    config = json.loads((folder / "config.json").read_bytes())
    for key, token in (("decoder_start_token", target["start"][0]), ("bos_token", "<s>")):
        config[key] = config[key] or token  # the converter leaves these open for mBART
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    return {"before": source["before"], "after": ["</s>", *source["after"]], "prefix": target["start"][1:]}
