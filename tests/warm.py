"""What the server of `commands.py` does once, so that no forked command has to. It never imports the plugin."""

import contextlib
import copy
import functools
import gc
import importlib
import inspect
import sys

LIBRARIES = (
    "pytest fairseq fairseq_cli torch._dynamo torchvision spacy sacremoses sacrebleu sentencepiece jinja2 "
    "huggingface_hub.hf_api safetensors.torch tensorboardX scipy.stats timm langcodes "
    "transformers.modeling_utils transformers.models.auto.processing_auto"
)
for library in LIBRARIES.split():
    importlib.import_module(library)


def keep_spacy_pipelines():
    """Loading one takes a second. Each fork gets its own copy of these."""
    spacy = importlib.import_module("spacy")
    stock = spacy.load
    cached = functools.cache(lambda name, exclude: stock(name, exclude=list(exclude)))
    spacy.load = lambda name, exclude=(): cached(name, tuple(exclude))
    for parser in ([], ["parser"]):
        with contextlib.suppress(OSError):  # not installed
            spacy.load("en_core_web_sm", ["ner", "lemmatizer", *parser])


def keep_language_identifier():
    """Likewise."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    LanguageIdentifier.from_model_file = functools.cache(LanguageIdentifier.from_model_file)
    LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def teach_hydra_s_parser():
    """Every command hands it some 280 overrides, nearly all of them fairseq's defaults."""
    from fairseq import options
    from fairseq.dataclass.utils import override_module_args
    from hydra.core.override_parser.overrides_parser import OverridesParser

    parse = functools.cache(functools.partial(OverridesParser.parse_rule, OverridesParser.create()))
    OverridesParser.parse_rule = lambda _, text, rule: copy.deepcopy(parse(text, rule))
    args = options.parse_args_and_arch(options.get_training_parser(), ["data", "--arch", "transformer"])
    OverridesParser.create().parse_overrides(override_module_args(args)[0])


keep_spacy_pipelines()
keep_language_identifier()
teach_hydra_s_parser()
inspect.stack()  # hydra calls this, which first maps every loaded module to its file
sys.dont_write_bytecode = False  # or each fork would compile the plugin again
gc.freeze()  # in a fork, collecting all this would only copy its pages
