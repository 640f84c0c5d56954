"""One sentence on its way through the model: what the model reads, and what is made of each of its outputs.

The model's own wording of a span stands if it is right. If not, the model reads the span in the target's form, and then
a placeholder. What it still drops is put back, and flagged.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import regex

from fairseq_emmt.core.tokenizer import PLACEHOLDERS, Tokenizer
from fairseq_emmt.formats.text import squeeze
from fairseq_emmt.translate import casing, checks
from fairseq_emmt.translate.protectors.quantities import Quantities
from fairseq_emmt.translate.protectors.wordings import ALONE, UNSIGNED, WHOLE
from fairseq_emmt.translate.search import Hypothesis
from fairseq_emmt.translate.segments import MASK, Sentence, mask, unmask
from fairseq_emmt.translate.spelling import UNKNOWN, Spelling
from fairseq_emmt.translate.vocabulary import Vocabulary

_RIVAL_MARGIN = 3.0  # how much less likely than the best a sound output of the same beam may be, in nats
_TITLE_WORDS = 7
_NUMBER = regex.compile(r"\d+(?:[.,]\d+)*")
_OPEN_END = regex.compile(rf"(?:\p{{LC}}|\p{{LC}} {MASK.pattern})$")
_CLOSED_END = regex.compile(r"\p{P}$")
_JOIN = "\ufffb"
_ENDING = regex.compile(r"(?:s|st|nd|rd|th|x)\b")
_LETTER = regex.compile(rf"[\p{{Latin}}\p{{Cyrillic}}\p{{Greek}}\d{PLACEHOLDERS}]")


class Setting(NamedTuple):
    """What all sentences of one translator share. `languages` are the source's and the target's."""

    vocabulary: Vocabulary
    target: Tokenizer
    languages: tuple[str, str]
    spelling: Spelling
    quantities: Quantities | None
    pretokenized: bool


@dataclass
class Attempt:
    """An output in which masks stand for the spans that were found. `written` has the model's own wordings of them."""

    text: str
    output: Hypothesis | None = None
    written: dict[int, str] = field(default_factory=dict)
    missing: list[int] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    approved: bool = False  # by a person, so that nothing may change it

    @property
    def faults(self) -> tuple[bool, int, int]:
        """The worst kind first."""
        return "runaway" in self.flags, len(self.missing), len(self.flags)

    @property
    def confidence(self) -> float:
        """The geometric mean of its pieces' probabilities."""
        return 1.0 if self.output is None else math.exp(self.output.log_probability / (len(self.output.pieces) + 1))


class Draft:
    def __init__(self, sentence: Sentence, image: Path | None, setting: Setting) -> None:
        self.sentence, self.image, self._setting = sentence, image, setting
        vocabulary, language = setting.vocabulary, setting.languages[0]
        self._cased = not (setting.pretokenized or vocabulary.tokenizer.settings["lowercase"])
        self.text, self._case = sentence.text, "plain"
        if self._cased:
            self._case = casing.case_of(self._with_terms(), language)
            self.text = casing.ordinary_case(self.text, self._case, language, vocabulary.count)
            if vocabulary.carrying == "taught" and self._is_title:
                self.text = casing.known_start(self.text, vocabulary.count)
        self._forms = [self._forms_of(number) for number in range(len(sentence.spans))]
        self.best: Attempt | None = None
        self.runaway = False  # whether the next search must not repeat itself
        self._prepare()

    @property
    def words(self) -> str:
        """What there is to translate. A term that stands alone in its plain form is not."""
        spans = self.sentence.spans
        alone = spans and len(self.text) == 1 and spans[0].kind == "term" and not spans[0].inflected
        return "" if alone else self._with_terms()

    @property
    def _is_title(self) -> bool:
        return self._case != "plain" or self.text.count(" ") < _TITLE_WORDS

    def _with_terms(self) -> str:
        """The text with its terms, and without its other spans."""
        if not self.sentence.spans:
            return self.text
        text = regex.sub(f"(?<={MASK.pattern})x(?={MASK.pattern})", "", self.text)  # 10x20
        pairs = zip(self.sentence.spans, self.sentence.originals, strict=True)
        terms = [original if span.kind == "term" else " " for span, original in pairs]
        return MASK.sub(lambda match: terms[unmask(match[0])], text)

    def _forms_of(self, number: int) -> list[str]:
        """What the model is to read in a span's place, try by try. After these comes a placeholder."""
        span, vocabulary = self.sentence.spans[number], self._setting.vocabulary
        hidden = {"public": not span.readable, "taught": not span.wording, None: span.accepts and not span.readable}
        if hidden[vocabulary.carrying]:
            return []
        original = self.sentence.originals[number]
        if span.kind == "term" and self._case != "plain":
            original = original.lower()
        forms = [original, span.hint or span.target] if span.accepts else [original]
        return [form for form in dict.fromkeys(forms) if vocabulary.can_read(form)]

    def _prepare(self) -> None:
        """Set `source`, which is as a corpus would store it, and `pieces`."""
        vocabulary, text = self._setting.vocabulary, self.text
        self._hidden: list[tuple[str, str]] = []  # each placeholder, with the masks that it stands for
        if masks := "".join(mask(number) for number, forms in enumerate(self._forms) if not forms):
            free = vocabulary.placeholders(self.sentence.plain)

            def hide(run: regex.Match) -> str:
                self._hidden.append((placeholder := next(free), run[0]))
                before, after = _touches(text, *run.span())
                return " " * before + placeholder + " " * after

            text = regex.sub(rf"[{masks}](?:(?:[ ,;:/–-]{{0,3}}|x)[{masks}])*", hide, text)
        if self._forms:
            text = MASK.sub(lambda match: self._forms[unmask(match[0])][0], text)
        self.source = vocabulary.stored_form(text, self._setting.pretokenized)
        self.pieces = vocabulary.tokenizer.pieces(self.source)

    def shown(self, number: int) -> str | None:
        """What the model reads for a span, if that is no placeholder."""
        return next(iter(self._forms[number]), None)

    def left_uninflected(self, attempt: Attempt) -> bool:
        """Whether a term that the source inflects had to be put in, and stands as the glossary has it."""
        for number, span in enumerate(self.sentence.spans):
            own = (self.shown(number) or "").casefold() == self.sentence.originals[number].casefold()
            plain = attempt.written.get(number, span.target).casefold() == span.target.casefold()
            if span.inflected and plain and not own:
                return True
        return False

    def consider(self, output: Hypothesis) -> None:
        """Keep a search's best output or, if that has faults, a sounder one of its beam."""
        attempt = self.read(output)
        if any(attempt.faults) and not self._setting.pretokenized:
            near = (one for one in output.rivals if one.log_probability > output.log_probability - _RIVAL_MARGIN)
            attempt = min([attempt, *map(self.read, near)], key=lambda one: one.faults)
        self._last = attempt
        best = self.best or attempt
        # Of two that lack as much, the later has no wrong wording in the span's place.
        if attempt.faults <= best.faults or (attempt.missing and attempt.faults[:2] == best.faults[:2]):
            self.best = attempt

    def retry(self, last: bool) -> bool:
        """Change what the model reads, if the latest attempt calls for that. The `last` try hides all that failed."""
        attempt = self._last
        if "runaway" in attempt.flags:
            again, self.runaway = not self.runaway, True
            return again and not self._setting.pretokenized
        values = [number for number, span in enumerate(self.sentence.spans) if span.kind == "value"]
        doubtful = values if "number" in attempt.flags else []
        if failed := [number for number in {*attempt.missing, *doubtful} if self._forms[number]]:
            for number in failed:
                self._forms[number] = [] if last else self._forms[number][1:]
            self._prepare()
        return bool(failed)

    def read(self, output: Hypothesis) -> Attempt:
        setting, flags = self._setting, ["runaway"] * (not output.ended)
        if setting.pretokenized:
            return Attempt(setting.target.merge(output.pieces), output, flags=flags)
        text = self._reveal(setting.spelling.restore(MASK.sub("", setting.target.decode(output.pieces))))
        attempt = Attempt(text, output, flags=flags)
        spans = self.sentence.spans
        # The longest choose first, so that "5" does not take the number of "5 kg".
        for number in sorted(range(len(spans)), key=lambda number: -len(spans[number].target)):
            if mask(number) not in attempt.text and not (self._forms[number] and self._claim(number, attempt)):
                attempt.missing.append(number)
        if output.ended:
            flags += checks.faults(self.text, attempt.text, setting.spelling.is_foreign)
        flags += ["letter"] * (UNKNOWN in attempt.text)
        flags += ["number"] * (not all(map(self._was_spelt_out, _NUMBER.findall(attempt.text))))
        if self.sentence.parted and not attempt.missing:
            flags += self._lacks(self.write(attempt, attempt.text, escape=False))
        flags += ["order"] * (len(spans) > 1 and self._runs_together(attempt.text))
        return attempt

    def _lacks(self, text: str) -> list[str]:
        """A flag for each value or term that a tag divides, and that this translation does not have."""
        lacking = (
            one for one in self.sentence.parted if one.accepts and not regex.search(one.accepts(text), text, regex.I)
        )
        return ["term" if span.kind == "term" else "number" for span in lacking]

    def _runs_together(self, text: str) -> bool:
        """Whether the words between two values are gone, as in "6 12" for "6 to 12"."""
        values = [mask(number) for number, span in enumerate(self.sentence.spans) if span.kind == "value"]
        found = regex.findall(f"{MASK.pattern} {MASK.pattern}", text, overlapped=True)
        return any(pair[0] in values and pair[2] in values and pair not in self.text for pair in found)

    def _reveal(self, text: str) -> str:
        """Each placeholder is put back once. One that the model made up is no text."""
        public = r"|(?<![A-Z])X\d+" if self._hidden and self._setting.vocabulary.carrying == "public" else ""
        waiting = list(self._hidden)

        def reveal(match: regex.Match) -> str:
            number = next((n for n, (placeholder, _) in enumerate(waiting) if placeholder == match[2]), None)
            if number is None:
                return match[0] if match[2] in self.sentence.plain and match[2] not in PLACEHOLDERS else ""
            masks = waiting.pop(number)[1]
            start = self.text.index(masks)
            # It touches a word where the source's does, as in "jacket™". Elsewhere it would become another span.
            left, right = _touches(self.text, start, start + len(masks))
            before, after = _touches(text, *match.span(2))
            # A brand may begin a compound, but "{count}-Fotos" would mean something else.
            joins = self.text.startswith("-", start + len(masks)) or self.sentence.spans[unmask(masks[-1])].readable
            end = _JOIN if right else ("-" if joins else " ") if match[3] else " " * after
            return " " * (bool(match[1] or before) and not left) + masks + end

        if waiting or not text.isprintable():
            text = regex.sub(rf"( ?)([{PLACEHOLDERS}]{public})(-(?=\p{{L}}))?", reveal, text)
        return squeeze(text.replace(f"{_JOIN} ", "").replace(_JOIN, ""))

    def _claim(self, number: int, attempt: Attempt) -> bool:
        """Mask the model's wording of a span. A value that it merely copied is written in the target's notation."""
        span, original = self.sentence.spans[number], self.sentence.originals[number]
        found = list(regex.finditer(span.accepts(attempt.text), attempt.text)) if span.accepts else []
        if match := next((one for one in found if _NUMBER.search(one[0])), found[0] if found else None):
            attempt.written[number] = match[0]
        elif span.kind != "term":
            before, after = (r"(?<!\p{Latin})" * original[0].isalnum(), r"(?!\p{Latin})" * original[-1].isalnum())
            before, after = before + (ALONE + UNSIGNED) * original[0].isdigit(), after + WHOLE * original[-1].isdigit()
            match = regex.search(f"(?i){before}{regex.escape(original)}{after}", attempt.text)
        if match:
            attempt.text = attempt.text[: match.start()] + mask(number) + attempt.text[match.end() :]
        return bool(match)

    def _was_spelt_out(self, digits: str) -> bool:
        quantities = self._setting.quantities
        return quantities is None or quantities.spells(self.text, digits)

    def polish(self, attempt: Attempt) -> None:
        """Give a complete attempt the source's order of arguments and ranges, first capital and final stop."""
        spans, text = self.sentence.spans, attempt.text
        for sequence in {span.sequence for span in spans} - {None}:
            masks = [mask(number) for number, span in enumerate(spans) if span.sequence == sequence]
            if (found := sorted(masks, key=text.index)) != masks:
                text = text.translate(str.maketrans("".join(found), "".join(masks)))
                attempt.flags += ["order"] * (spans[unmask(masks[0])].kind == "exact")
        if self._cased and attempt.output is not None:
            if self._is_title and not _CLOSED_END.search(self.text) and self.text.count(".") < text.count("."):
                text = regex.sub(r"(?<![\d.])[.。]$", "", text)
            elif self.text.endswith((".", "!", "?")) and _OPEN_END.search(text):
                text += self.text[-1]
            if self.sentence.plain[:1].isupper() and not (MASK.match(self.text) and spans[0].kind != "term"):
                text = casing.capitalized(text)
        attempt.text = text

    def write(self, attempt: Attempt, text: str, first: bool = True, escape: bool = True) -> str:
        """A stretch of an attempt's text, with its spans. `first` is whether the sentence begins with it."""
        entities = self.sentence.entities if escape else {}

        def span_text(match: regex.Match) -> str:
            number = unmask(match[0])
            span = self.sentence.spans[number]
            if span.accepts is None:
                return span.target if escape else self.sentence.originals[number]
            written = attempt.written.get(number, span.target)
            if text.startswith(".", match.end()):  # an ordinal's stop may end the sentence too
                written = written.removesuffix(".")
            if span.kind == "term" and self._case == "upper":
                written = casing.upper(written, self._setting.languages[1])
            elif first and match.start() == 0 and self._cased and self.sentence.plain[:1].isupper():
                written = casing.capitalized(written)
            written = written.translate(entities)
            return regex.sub(r"\s", span.space, written, count=1) if span.space and escape else written

        if self._case == "upper" and not attempt.approved:
            text = casing.upper(text, self._setting.languages[1])
        text = text.translate(entities) if entities else text
        return MASK.sub(span_text, text) if self.sentence.spans else text


def _touches(text: str, start: int, end: int) -> tuple[bool, bool]:
    """Whether a word stands right before a stretch, and right after it. An ending, as in "{n}th", is no word."""
    before, after = _LETTER.match(text[start - 1 : start]), _LETTER.match(text, end)
    return bool(before), bool(after and not _ENDING.match(text, end))
