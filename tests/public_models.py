"""A tiny random model of each family, laid out as the published ones are."""

import json

import safetensors.torch
import sentencepiece
import tokenizers
import torch
import transformers

from toys import lines

_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "scale_embedding": True, "init_std": 0.2}
_BART |= {
    f"{half}_{size}": 2 * n for half in ("encoder", "decoder") for size, n in (("attention_heads", 1), ("ffn_dim", 8))
}
_BART |= {"max_position_embeddings": 300}
_T5 = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}


def _subwords(folder, name, sentences):
    options = {"vocab_size": 60, "hard_vocab_limit": False, "character_coverage": 1.0, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(sentences), model_prefix=folder / name, **options)
    model = sentencepiece.SentencePieceProcessor(model_file=str(folder / f"{name}.model"))
    return [(model.id_to_piece(i), model.get_score(i)) for i in range(3, len(model))]


def _vocabulary(folder, tokens):
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(dict.fromkeys(tokens))}))
    return str(folder / "vocab.json")


def _family(name, folder, english, german):
    scored = _subwords(folder, "both", [*english, *german, "translate English to German:"])
    pieces = [piece for piece, _ in scored]
    if name in ("t5", "t5-untied"):
        tokenizer = transformers.T5Tokenizer([*((s, 0.0) for s in _SPECIALS[1:]), *scored], extra_ids=0)
        task = {"translation_en_to_de": {"prefix": "translate English to German: "}}
        kind = {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"} if name == "t5-untied" else {}
        return tokenizer, transformers.T5Config(vocab_size=len(tokenizer) + 3, task_specific_params=task, **_T5, **kind)
    if name == "mt5":  # which names no task
        tokenizer = transformers.T5Tokenizer([*((s, 0.0) for s in _SPECIALS[1:]), *scored], extra_ids=0)
        return tokenizer, transformers.MT5Config(vocab_size=len(tokenizer) + 3, num_decoder_layers=2, **_T5)
    if name == "madlad":  # which pads with <s>, and starts an output from <unk>
        first = [(piece, 0.0) for piece in ("<unk>", "<s>", "</s>", "<2de>", "<2en>", "<2Latn>", "<2translate>")]
        tokenizer = transformers.T5Tokenizer([*first, *scored], pad_token="<s>", extra_ids=0)
        kind = {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu", "pad_token_id": 1, "eos_token_id": 2}
        return tokenizer, transformers.T5Config(vocab_size=len(tokenizer), task_specific_params={}, **_T5, **kind)
    if name == "marian":
        own = [piece for side in (("en", english), ("de", german)) for piece, _ in _subwords(folder, *side)]
        vocabulary = _vocabulary(folder, ["</s>", "<unk>", ">>deu<<", ">>nld<<", *own, "<pad>"])
        models = (str(folder / f"{lang}.model") for lang in ("en", "de"))
        tokenizer = transformers.MarianTokenizer(*models, vocabulary, source_lang="eng", target_lang="gmw")
        pad = len(tokenizer) - 1
        ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0, "forced_eos_token_id": 0}
        return tokenizer, transformers.MarianConfig(vocab_size=pad + 1, activation_function="swish", **ids, **_BART)
    if name == "m2m100":
        files = _vocabulary(folder, [*_SPECIALS, *pieces]), str(folder / "both.model")
        tags = list(transformers.M2M100Tokenizer(*files).lang_token_to_id)
        tokenizer = transformers.M2M100Tokenizer(*files, extra_special_tokens=tags)
        return tokenizer, transformers.M2M100Config(vocab_size=len(_SPECIALS) + len(pieces) + 108, **_BART)
    if name == "nllb":
        letters = [*_SPECIALS, *sorted(set("".join(pieces))), "▁a"]
        tokenizer = transformers.NllbTokenizer({token: i for i, token in enumerate(letters)}, [("▁", "a")])
        return tokenizer, transformers.M2M100Config(vocab_size=len(tokenizer), **_BART)
    kind = transformers.MBartTokenizer if name == "mbart" else transformers.MBart50Tokenizer
    first = _SPECIALS if name == "mbart" else ["<unk>", "<s>", "</s>"]  # the second takes SentencePiece's own order
    tokenizer = kind([*((s, 0.0) for s in first), *scored])
    named = {"tokenizer_class": kind.__name__, "decoder_start_token_id": 2}
    return tokenizer, transformers.MBartConfig(vocab_size=len(tokenizer), **named, **_BART)


def save_model(name, scenes, scratch, folder):
    tokenizer, config = _family(name, scratch, lines(scenes / "train.en"), lines(scenes / "train.de"))
    torch.manual_seed(1)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    with torch.no_grad():
        if name == "marian":  # as training in transformers leaves it; a published one has zeros here
            model.get_input_embeddings().weight[-1].normal_()
        if name in ("t5-untied", "mt5", "madlad"):
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    weights, settings = folder / "model.safetensors", json.loads((folder / "config.json").read_bytes())
    if name == "madlad":
        stored = {key: value.clone() for key, value in safetensors.torch.load_file(weights).items()}
        stored["decoder.embed_tokens.weight"] = stored.pop("shared.weight")
        safetensors.torch.save_file(stored, weights)
        settings = {key: value for key, value in settings.items() if key != "scale_decoder_outputs"}
        settings["tie_word_embeddings"] = False
    if name == "marian":  # most are pickled, and have the search's settings and some obsolete ones among their own
        weights.unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        settings |= {"bad_words_ids": [[config.pad_token_id]], "num_beams": 4, "max_length": 512, "bos_token_id": 0}
        settings |= {"normalize_embedding": False, "static_position_embeddings": True, "_num_labels": 3}
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def save_image_text_model(name, scenes, folder):
    """`siglip` or `clip`, with a vocabulary of single letters."""
    letters = ["<pad>", "<unk>", *sorted(set("".join(lines(scenes / "train.de")))), "</s>"]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(letters)}, [], unk_token="<unk>"))
    core.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", None, [("</s>", len(letters) - 1)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>").save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"vocab_size": len(letters), "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": len(letters) - 1}
    config = transformers.AutoConfig.for_model(
        name, text_config=sizes | ids, vision_config=sizes | {"image_size": 16, "patch_size": 8}
    )
    torch.manual_seed(1)
    model = transformers.AutoModel.from_config(config)
    torch.nn.init.constant_(model.logit_scale, 2)
    model.save_pretrained(folder)
    size = {"height": 16, "width": 16}
    processor = transformers.SiglipImageProcessor if name == "siglip" else transformers.CLIPImageProcessor
    processor(size=size, crop_size=size).save_pretrained(folder)
    return folder
