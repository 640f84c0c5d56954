"""The stages that a request calls for."""

from dataclasses import dataclass, replace

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.columns import check_files
from fairseq_emmt.pipeline import sizing
from fairseq_emmt.pipeline.captions import ChooseSubwords, ReadCaptions
from fairseq_emmt.pipeline.export import ExportModel
from fairseq_emmt.pipeline.fit import Fit
from fairseq_emmt.pipeline.lexicon import LearnLexicon
from fairseq_emmt.pipeline.objects import FindObjects
from fairseq_emmt.pipeline.photos import MatchPhotos
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.pipeline.run import Stage
from fairseq_emmt.pipeline.score import Score
from fairseq_emmt.pipeline.student import FitStudent, ScoreTeacher, TaughtPairs, Teach
from fairseq_emmt.pipeline.synthetic import FitPairs, MakePairs
from fairseq_emmt.training.options import Options

ROUNDS, MAX_ROUNDS = 2, 5
_FEWEST = 100  # captions for a model


@dataclass(frozen=True)
class Plan:
    """The `first` stages read the input, set the held-out pairs aside, and may refuse. The slow `stages` follow.

    `read` is the one whose result counts the input. `exports` are the models that may be handed over, `before` and
    `after` training, and `scores` are theirs if there are held-out pairs.
    """

    first: tuple[Stage, ...]
    stages: tuple[Stage, ...]
    read: Stage
    fit: Fit
    exports: dict[str, ExportModel]
    scores: dict[str, Score]


@dataclass(frozen=True)
class SyntheticPlan(Plan):
    """For `--untranslated-target`, which also gives the user the `reverse` model and any lexicon."""

    read: ReadCaptions
    links: LearnLexicon | None
    reverse: ExportModel
    reverse_score: Score | None


@dataclass(frozen=True)
class StudentPlan(Plan):
    """For `--teacher`. The `teaching` comes before the `stages`, which cannot be sized until it is done."""

    read: ReadCaptions
    teaching: tuple[Teach, TaughtPairs]
    teacher_score: ScoreTeacher


def make_plan(request: Request) -> Plan:
    """It reads no file."""
    _check(request)
    if request.untranslated_target is not None:
        return _synthetic_plan(request)
    if request.teacher is not None:
        return _student_plan(request)
    read = Read(request)
    objects = FindObjects(request, read) if request.images is not None or request.untranslated is not None else None
    return _fitting((read,), Fit(request, read, objects))


def _fitting(first: tuple[Stage, ...], fit: Fit, beam: int | None = None) -> Plan:
    """One model is trained, exported, and scored on the held-out pairs of its own corpus."""
    exports = _exports(fit.request, fit, fit.read, beam)
    scores = {moment: Score(fit.request, fit.read, export) for moment, export in exports.items()}
    # A starting model that cannot be exported is refused before the hours of training.
    stages = _present(exports.get("before"), fit.objects, fit, exports["after"], *scores.values())
    return Plan(first, stages, first[-1], fit, exports, scores)


def _synthetic_plan(request: Request) -> SyntheticPlan:
    read = Read(replace(request, untranslated=None)) if request.data is not None else None
    captions = ReadCaptions(request, read)
    photos = MatchPhotos(request, captions) if request.images is not None else None
    links = LearnLexicon(request, captions, photos) if request.untranslated is not None else None
    # Only the last model starts from the user's. Those that make its pairs start from nothing, in their own subwords.
    helper = replace(request, pretrained=None, glossary=None, int8=False)
    if request.pretrained:
        helper = replace(helper, options=request.reverse_options or Options())
    backward = replace(helper, langs=request.langs[::-1], options=request.reverse_options or helper.options)
    own, subwords = ChooseSubwords(helper, captions), ChooseSubwords(request, captions)

    models, fits, teacher = list[Stage](), list[FitPairs](), None
    count = 2 * (request.rounds or ROUNDS) if links else 2  # without source text, the reverse model gets no better
    for number in range(1, count + 1):
        asked = request if number == count else backward if number % 2 else helper
        pairs = MakePairs(asked, subwords if asked is request else own, links, teacher, number)
        start = fits[-2] if number > 2 and asked.pretrained is None else None
        fits.append(FitPairs(asked, pairs, None, start, last_round=number >= count - 1))
        teacher = ExportModel(asked, fits[-1], True) if number < count else None
        models += _present(pairs, fits[-1], teacher)
    scored = read is not None or request.valid is not None
    reverse = ExportModel(replace(backward, int8=request.int8), fits[-2], True, own if scored else None)
    if read:
        pairs = MakePairs(request, subwords, None, None, count + 1, real_only=True)
        fits.append(FitPairs(request, pairs, None, fits[-1], last_round=True))
        models += [pairs, fits[-1]]

    exports = _exports(request, fits[-1], subwords if scored else None)
    scores = {moment: Score(request, subwords, export) for moment, export in exports.items() if scored}
    reverse_score = Score(backward, own, reverse) if scored else None
    early, late = (None, links) if photos else (links, None)  # comparing photos is slow, and the lexicon waits for it
    last = exports["after"], reverse, *scores.values(), reverse_score
    stages = _present(exports.get("before"), photos, late, *models, *last)
    first = _present(read, captions, early, own, subwords)
    return SyntheticPlan(first, stages, captions, fits[-1], exports, scores, links, reverse, reverse_score)


def _student_plan(request: Request) -> StudentPlan:
    read = Read(replace(request, untranslated=None)) if request.data is not None else None
    teach = Teach(request, captions := ReadCaptions(request, read))
    fit = FitStudent(request, pairs := TaughtPairs(request, teach), None)
    plan = _fitting(_present(read, captions), fit, None if request.pretrained else sizing.STUDENT_BEAM)
    stages = (*plan.stages, teacher_score := ScoreTeacher(request, pairs))
    return StudentPlan(plan.first, stages, captions, fit, plan.exports, plan.scores, (teach, pairs), teacher_score)


def _exports(request: Request, fit: Fit, held_out: Read | None, beam: int | None = None) -> dict[str, ExportModel]:
    before = {"before": ExportModel(request, fit, False)} if request.pretrained else {}
    return before | {"after": ExportModel(request, fit, True, held_out, beam)}


def _present(*stages: Stage | None) -> tuple[Stage, ...]:
    return tuple(dict.fromkeys(filter(None, stages)))


def _check(request: Request) -> None:
    pairs, synthetic = request.data is not None, request.untranslated_target is not None
    both, drawn = synthetic and request.untranslated is not None, request.captions_per_model
    taught = request.teacher is not None
    faults = {
        "--teacher needs --untranslated, which is the text that it translates": taught and request.untranslated is None,
        "--teacher does not go with --untranslated-target": taught and synthetic,
        "--teacher-beam and --rerank need --teacher": not taught
        and (request.teacher_beam is not None or request.rerank),
        "give either --valid DATA or --holdout N": request.valid is not None and request.holdout is not None,
        "give DATA, which is a table of pairs, or captions in each language that name their images, with "
        "--untranslated and --untranslated-target": not (pairs or both or taught),
        "--holdout takes pairs from DATA; without those, give --valid": not pairs and request.holdout is not None,
        "without DATA, --pretrained needs --valid, which alone can show that training did the model no harm": (
            request.pretrained and not pairs and request.valid is None
        ),
        "--rounds and --allow-weak-links need --untranslated and --untranslated-target": (
            not both and (request.rounds is not None or request.allow_weak_links)
        ),
        f"--rounds must be between 1 and {MAX_ROUNDS}": request.rounds not in (None, *range(1, MAX_ROUNDS + 1)),
        "--reverse-options and --captions-per-model need --untranslated-target": (
            not synthetic and (request.reverse_options or drawn is not None)
        ),
        f"--captions-per-model must be at least {_FEWEST}": drawn is not None and drawn < _FEWEST,
        "beside --untranslated-target, --images links two languages' captions, so it needs --untranslated": (
            request.images is not None and synthetic and not both
        ),
    }
    if fault := next((message for message, found in faults.items() if found), None):
        raise InputError(fault)
    check_files(request.columns, [request.data, request.valid, request.untranslated, request.untranslated_target])
