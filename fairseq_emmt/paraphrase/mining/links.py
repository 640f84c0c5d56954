"""What an image's other captions call each object of a caption."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_emmt.formats.flickr import LinkedPhrase
from fairseq_emmt.paraphrase.mining import english, synonyms
from fairseq_emmt.paraphrase.mining.parse import NP, Sentence

_THINGS = english.ANIMALS | english.CLOTHES | english.MASS_CLOTHES | english.PLACES | english.THINGS
_THING_TYPES = {"clothing", "animals", "vehicles", "instruments"}


class Mention(NamedTuple):
    """Another caption's words for an object, up to their head noun, and all that follows them there."""

    words: Sequence[str]
    after: Sequence[str]
    group: str = ""  # the "crowd" of "a crowd of people"


class Link(NamedTuple):
    """A noun phrase of the caption. `is_thing` is true only where it is certain to name no person."""

    span: range
    is_thing: bool
    mentions: Sequence[Mention]


def noun_phrases(sentence: Sentence) -> list[range]:
    spans: list[range] = []
    for match in sentence.find(NP):
        if not spans or match.start() >= spans[-1].stop:
            spans.append(range(*match.span()))
    return spans


def gold_links(sentence: Sentence, own: Sequence[LinkedPhrase], others: Sequence[LinkedPhrase]) -> list[Link]:
    """Phrases that Flickr30K Entities puts in one chain name the same object. `own` counts the words of `sentence`."""
    links = []
    for phrase in own:
        start, end = phrase.span
        while end > start and not sentence.at(end - 1)[-1].isalnum():
            end -= 1
        span = range(start + _last_part(sentence.plain[start:end]), end)
        mentions = [
            Mention(words, other.words[other.span[1] :], "".join(whole[: -len(words)][-2:-1]))
            for other in others
            if other.chain == phrase.chain
            and (whole := other.words[slice(*other.span)])
            and (words := whole[_last_part(whole) :])
        ]
        if span and mentions:
            known = sentence.at(end - 1) in _THINGS and "people" not in phrase.types
            links.append(Link(span, known or (bool(phrase.types) and phrase.types <= _THING_TYPES), mentions))
    return links


def head_links(sentence: Sentence, others: Sequence[Sentence]) -> list[Link]:
    """With no annotation, two phrases are linked if their heads agree and neither caption has a rival to them."""
    spans = noun_phrases(sentence)
    heads = [sentence.at(span.stop - 1) for span in spans]
    mentions: list[list[Mention]] = [[] for _ in spans]
    for other in others:
        theirs = [Mention(other.plain[s.start : s.stop], other.plain[s.stop :]) for s in noun_phrases(other)]
        pairs = [
            (ours, mention)
            for ours, mention in itertools.product(range(len(spans)), theirs)
            if same_kind(heads[ours], mention.words[-1]) or (heads[ours], mention.words[-1]) in synonyms.MASS_NOUNS
        ]
        for ours, mention in pairs:
            if sum(ours == rival or mention is its for rival, its in pairs) == 1:
                mentions[ours].append(mention)
    return [
        Link(span, head in _THINGS, found) for span, head, found in zip(spans, heads, mentions, strict=True) if found
    ]


def same_kind(noun: str, other: str) -> bool:
    return noun == other or (noun, other) in synonyms.NOUNS or (other, noun) in synonyms.NOUNS


def same_person(noun: str, mention: Mention) -> bool:
    """A chain can also hold the group to which someone belongs."""
    other = mention.words[-1]
    return noun == other or ({noun, other} <= english.PEOPLE and english.is_plural(noun) == english.is_plural(other))


def _last_part(words: Sequence[str]) -> int:
    """In "a group of people", the adjectives of the group are not those of the people."""
    return max((position + 1 for position, word in enumerate(words) if word == "of"), default=0)
