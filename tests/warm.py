"""What the server of `commands.py` does once, so that no forked command has to. It never imports the plugin."""

import contextlib
import functools
import gc
import importlib
import sys
import weakref

from quick_hydra import quicken_hydra

gc.set_threshold(50_000)  # as in conftest.py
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


def keep_word_lists():
    """Likewise."""
    import spellchecker

    stock, spellchecker.SpellChecker = spellchecker.SpellChecker, functools.cache(spellchecker.SpellChecker)
    spellchecker.SpellChecker.languages = stock.languages
    for language in ("en", "de"):
        spellchecker.SpellChecker(language)


def fill_hydra_caches():
    """What a fork adds to them ends with it."""
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    args = options.parse_args_and_arch(options.get_training_parser(), ["data", "--arch", "transformer"])
    convert_namespace_to_omegaconf(args)


keep_spacy_pipelines()
keep_language_identifier()
keep_word_lists()
quicken_hydra()
fill_hydra_caches()
for finalizer in weakref.finalize._registry:  # torch's, which would undo all its registrations at each fork's end
    finalizer.atexit = False
sys.dont_write_bytecode = False  # or each fork would compile the plugin again
gc.freeze()  # in a fork, collecting all this would only copy its pages
