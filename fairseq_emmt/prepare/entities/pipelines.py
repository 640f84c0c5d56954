"""Loading and installing spaCy pipelines."""

import importlib
import importlib.util
import logging
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import base_language

logger = logging.getLogger(__name__)

# The languages for which spaCy 3.8 has a trained pipeline with part-of-speech tags.
_PUBLISHED = "ca da de el en es fi fr hr it ja ko lt mk nb nl pl pt ro ru sl sv uk zh".split()
_PACKAGE = re.compile(r"[a-z]{2,3}(_[a-z]+){3}")


def pipeline_language(lang: str) -> str:
    """spaCy's code for one of ours."""
    return {"no": "nb", "eng": "en"}.get(base_language(lang), base_language(lang))


def has_pipeline(lang: str) -> bool:
    return pipeline_language(lang) in _PUBLISHED or importlib.util.find_spec(default_pipeline(lang)) is not None


def default_pipeline(lang: str) -> str:
    lang = pipeline_language(lang)
    return f"{lang}_core_{'web' if lang in ('en', 'zh') else 'news'}_sm"


def load_pipeline(name: str, parse: bool) -> Any:
    """Load a package or a folder, with only the parts that tags and, if `parse`, noun chunks need."""
    import spacy

    try:
        return spacy.load(name, exclude=["ner", "lemmatizer", *([] if parse else ["parser"])])
    except OSError:
        if not _PACKAGE.fullmatch(name):
            raise InputError(f"--spacy-model {name} is no installed package, nor the folder of a pipeline") from None
        raise InputError(
            f"the spaCy pipeline {name} is not installed; install it with `emmt install-pipeline {name}` "
            f"or `python -m spacy download {name}`, or name another with --spacy-model"
        ) from None
    except ImportError as error:  # Japanese, for one, has its tokeniser in another package
        raise InputError(f"the spaCy pipeline {name} cannot be loaded: {error}") from None


def install_pipeline(name: str = "en_core_web_sm") -> None:
    """Install a pipeline beside this package, from conda-forge if micromamba exists, else through spaCy."""
    if not _PACKAGE.fullmatch(name):
        raise InputError(f"{name!r} is not the name of a spaCy pipeline, such as en_core_web_sm")
    if importlib.util.find_spec(name) is not None:
        return
    logger.info(f"installing the spaCy pipeline {name}")
    if not (shutil.which("micromamba") and _install_from_conda_forge(name)):
        subprocess.run([sys.executable, "-m", "spacy", "download", name], stdout=sys.stderr, check=False)
    importlib.invalidate_caches()
    if importlib.util.find_spec(name) is None:
        raise InputError(f"could not install the spaCy pipeline {name}; the messages above say why")


def _install_from_conda_forge(name: str) -> bool:
    site = Path(sysconfig.get_path("purelib"))
    # Beside its destination, so that renaming puts each folder there whole.
    with tempfile.TemporaryDirectory(dir=site) as scratch:
        prefix = Path(scratch, "prefix")
        options = ["--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge"]
        command = ["micromamba", "create", *options, "--prefix", str(prefix), f"spacy-model-{name}=3.8"]
        failed = subprocess.run(command, stdout=sys.stderr, check=False).returncode
        found = sorted(prefix.glob(f"**/{name}-*.dist-info"))
        if failed or not found:
            return False
        for folder in (found[0], found[0].with_name(name)):
            shutil.rmtree(site / folder.name, ignore_errors=True)
            folder.rename(site / folder.name)
    return True
