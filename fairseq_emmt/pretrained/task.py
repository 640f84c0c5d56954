"""The part of a task that starts training from the public model which the corpus was prepared for."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from fairseq.data import Dictionary

from fairseq_emmt.core.task import Part
from fairseq_emmt.errors import InputError
from fairseq_emmt.pretrained.model import describe_public
from fairseq_emmt.pretrained.public import PublicModel

logger = logging.getLogger(__name__)


class PublicStart(Part):
    def _frames(self) -> list[Any]:
        return [self.task.corpus.language(lang).get("pretrained") for lang in self.task.languages]

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        corpus, own = self.task.corpus, (self.task.corpus.source_lang, self.task.corpus.target_lang)
        if not all(self._frames()):
            raise InputError(
                f"--arch emmt_pretrained needs its model's subwords, and {corpus.root} has others; "
                "make a corpus with `emmt prepare ... --pretrained NAME`"
            )
        if self.task.languages != own or getattr(self.cfg, "both_directions", False):
            raise InputError(f"the model of {corpus.root} is told to translate {own[0]} to {own[1]}, and nothing else")

    def start_training(self, args: Namespace) -> None:
        frames = self._frames()
        public = PublicModel.of(frames[0], self.task.languages[1])
        if public.dictionary() != self.task.src_dict:
            raise InputError(
                f"the vocabulary of {public.name} has changed since the corpus was prepared; prepare it again"
            )
        start_from(public, frames, self.task.src_dict, args)
        args.emmt["data"]["pretrained"] = public.config.model_type

    def dataset(self, split: str, pairs: Any, dataset: Any) -> Any:
        if self.task.trains_on(split) and "letters" not in self._frames()[0]:  # an earlier release prepared it
            unknown = self.task.src_dict.unk()
            if count := sum(unknown in pairs.src[n] or unknown in pairs.tgt[n] for n in range(len(pairs))):
                logger.warning(
                    f"{count} training pairs have characters that the model lacks, and will teach it <unk>; "
                    "to give it those, run `emmt prepare` again with --overwrite"
                )
        return dataset


def start_from(public: PublicModel, frames: Sequence[Any], words: Dictionary, args: Namespace) -> None:
    """Make `args`, which has a record already, describe a model that starts with these weights."""
    args.public = public.weights()
    args.emmt["pretrained"] = describe_public(args.public, public.special_rows, frames, words)
