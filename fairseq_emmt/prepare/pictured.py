"""`emmt pictured`: a smaller corpus of just the pairs whose image is at hand."""

import tempfile
from itertools import compress
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.prepare.captions import CaptionFiles
from fairseq_emmt.prepare.images import ImageFolder, choose_splits
from fairseq_emmt.prepare.subsets import carry_sets
from fairseq_emmt.prepare.text import DEFAULT_SUBWORDS, _prepare


def keep_pictured(
    corpus: Path | str,
    images: Path | str,
    output: Path | str,
    *,
    subwords: str = DEFAULT_SUBWORDS,
    overwrite: bool = False,
) -> Corpus:
    """The words stay as they are, with their entities and features, and subwords are learnt anew."""
    data, folder = Corpus.open(corpus), ImageFolder(Path(images))
    if Path(output).resolve() == data.root.resolve():
        raise InputError(f"{output} is the corpus itself; name another folder with -o")
    splits, langs = choose_splits(data, None, folder.missing, True), (data.source_lang, data.target_lang)
    splits = [split for split in splits if split in data.translated]
    if "valid" not in splits:
        raise InputError(
            f"{folder.root} has no image of {data.image_list('valid')}, which leaves nothing to validate on"
        )
    kept = {}
    with tempfile.TemporaryDirectory() as scratch:
        for split in splits:
            names, found = data.images(split), folder.listed(data, split)
            kept[split] = [name in found for name in names]
            columns: dict[str, list] = {lang: data.sentences(split, lang) for lang in langs} | {"images": names}
            for suffix, lines in columns.items():
                write_lines(Path(scratch, f"{split}.{suffix}"), compress(lines, kept[split]))
        files = {split: CaptionFiles.find(Path(scratch, split), langs) for split in splits}
        settings = {
            "tokenizers": [data.language(lang)["tokenizer"] for lang in langs],
            "lowercase": data.language(data.source_lang)["lowercase"],
            "subwords": subwords,
            "multi30k": True,  # like its text, this is already what those settings give
        }
        part = _prepare(Path(output), langs, files, settings, overwrite)
    carry_sets(data, part, kept, overwrite)
    return part
