"""Decoding a split with its own images and with shuffled ones, for the awareness test."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fairseq_emmt import register
from fairseq_emmt.core.quiet import quiet_fairseq
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.awareness import Awareness, awareness_of_outputs
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.fusion import fusion_of
from fairseq_emmt.reconstruction.options import OBJECT_FILLERS, reconstruction_of

logger = logging.getLogger(__name__)

MAX_SHUFFLES = 100


def awareness_of_model(
    corpus: Path | str,
    checkpoint: Path | str,
    *,
    split: str = "valid",
    entities: str | None = None,
    shuffles: int = 5,
    meteor: Path | str | None = None,
    generate: Sequence[str] = (),
) -> Awareness:
    """Decode once with the right images and once for each shuffle. `generate` are fairseq-generate's options."""
    if not 0 < shuffles <= MAX_SHUFFLES:
        raise InputError(f"--shuffles must be between 1 and {MAX_SHUFFLES}")
    data = Corpus.open(corpus)
    data.check_splits([split])
    with quiet_fairseq(), tempfile.TemporaryDirectory(prefix="emmt-awareness-") as name:
        register()
        task, lang = _task_that_reads_images(Path(checkpoint), data)
        arguments = [str(data.root / "bin"), "--path", str(checkpoint), "--gen-subset", split, "--num-workers", "0"]
        arguments += ["-s", data.source_lang, "-t", data.target_lang, "--no-progress-bar", *task]
        if (marks := data.language(lang)["subwords"]) != "none":
            arguments += ["--post-process", marks]
        if entities is not None:
            arguments += ["--entities", entities]
        logs = []
        for seed in range(shuffles + 1):
            logger.info(f"Decoding {split} with {f'shuffle {seed} of {shuffles}' if seed else 'the right images'}")
            _generate([*arguments, *generate, "--shuffle-images", str(seed), "--results-path", f"{name}/{seed}"])
            logs.append(Path(name, str(seed), f"generate-{split}.txt"))
        reference = data.checked(f"text/{split}.{lang}")
        return awareness_of_outputs(logs[0], logs[1:], reference, subset=True, meteor=meteor)


def _task_that_reads_images(checkpoint: Path, corpus: Corpus) -> tuple[list[str], str]:
    """fairseq-generate's options for that task, and the language that it writes."""
    from fairseq_emmt.core.checkpoint import Checkpoint

    if not checkpoint.is_file():
        raise InputError(f"{checkpoint} is not a checkpoint file")
    args = Checkpoint(checkpoint).args
    if (fusion := fusion_of(args)) and fusion.needs_image:
        return ["--task", "multimodal_translation"], corpus.target_lang
    settings = reconstruction_of(args)
    if settings is None or settings.filler not in OBJECT_FILLERS:
        raise InputError(f"{checkpoint} reads no image when it decodes, so its awareness is zero by construction")
    logger.info("EMMT translates without images, so this tests its other task, reconstruction")
    options = ["--task", "multimodal_reconstruction", "--scheme", settings.scheme, "--filler", "vo"]
    return options, corpus.target_lang if settings.scheme == "T" else corpus.source_lang


def _generate(arguments: list[str]) -> None:
    from fairseq import options
    from fairseq_cli import generate

    generate.main(options.parse_args_and_arch(options.get_generation_parser(), arguments))
