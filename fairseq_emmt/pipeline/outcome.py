"""What `emmt train` tells the user, gathered from its stages' results."""

from dataclasses import dataclass, field
from typing import Any

from fairseq_emmt.pipeline.plan import Plan, StudentPlan, SyntheticPlan
from fairseq_emmt.pipeline.run import Work
from fairseq_emmt.pipeline.synthetic import MakePairs
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.translator import Translator

_EXAMPLES = 3


@dataclass(frozen=True)
class Outcome:
    """`before` and `after` hold `bleu`, `chrf` and `signature`; a model from scratch has no `before`.

    `kept` is the one of them that the export is. Each example has a `source`, a `reference` and a `translation`.
    Each pair that was given is among the trained `pairs`, is `held_out`, or is counted in `left_out` under a reason.
    `overlap` is how many held-out pairs repeat a training pair, or nearly do. `precision` is that of training.
    """

    pairs: int
    held_out: int
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    kept: str
    examples: list[dict[str, str]]
    left_out: dict[str, int] = field(default_factory=dict)
    overlap: int = 0
    precision: str | None = None


@dataclass(frozen=True)
class SyntheticOutcome(Outcome):
    """Of `--untranslated-target`. `pairs` counts the real ones. Without held-out pairs nothing has scores.

    `reverse` has the reverse model's scores, and all scores have a `length_ratio`. `links` is what the images showed,
    and `models` counts each model's pairs by kind.
    """

    reverse: dict[str, Any] | None = None
    links: dict[str, Any] | None = None
    models: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class StudentOutcome(Outcome):
    """Of `--teacher`. Its scores and the student's also have a `speed` in sentences a second, and a size in `bytes`.

    `taught` of the `pairs` are the teacher's. Without real `references`, its translations are held out as those.
    """

    teacher: dict[str, Any] = field(default_factory=dict)
    taught: int = 0
    references: bool = True


def stored_outcome(record: dict[str, Any]) -> Outcome:
    kind = SyntheticOutcome if "models" in record else StudentOutcome if "teacher" in record else Outcome
    return kind(**{key: value for key, value in record.items() if key != "settings"})


def gather_outcome(plan: Plan, work: Work) -> Outcome:
    results, read = {moment: work.result(stage) for moment, stage in plan.scores.items()}, work.result(plan.read)
    scores = {moment: result["scores"] for moment, result in results.items()}
    kept = max(reversed(scores), key=lambda moment: (scores[moment]["bleu"], scores[moment]["chrf"]), default="after")
    triples = list(zip(*plan.scores[kept].pairs(work), results[kept]["translations"], strict=True)) if scores else []
    too_long = plan.fit.too_long(work, plan.exports["after"].export(work).meta["max_positions"])
    left_out = read["left_out"] | {"too long for the model or a batch": too_long}
    outcome = Outcome(
        pairs=plan.fit.recipe(work).amount.pairs - too_long,
        held_out=len(triples),
        before=scores.get("before"),
        after=scores.get("after"),
        kept=kept,
        examples=[dict(zip(("source", "reference", "translation"), one, strict=True)) for one in _few(triples)],
        left_out={reason: count for reason, count in left_out.items() if count},
        overlap=read["overlap"],
        precision=work.result(plan.fit)["precision"],
    )
    if isinstance(plan, StudentPlan):
        return _beside_teacher(outcome, plan, work)
    return _with_evidence(outcome, plan, work) if isinstance(plan, SyntheticPlan) else outcome


def _beside_teacher(outcome: Outcome, plan: StudentPlan, work: Work) -> StudentOutcome:
    fields, pairs = dict[str, Any](vars(outcome)), work.result(plan.teaching[1])
    for name, stage in {**plan.scores, "teacher": plan.teacher_score}.items():
        result = work.result(stage)
        fields[name] = result["scores"] | {key: result[key] for key in ("speed", "bytes")}
    fields["left_out"] = outcome.left_out | pairs["left_out"]
    return StudentOutcome(**fields, taught=pairs["taught"], references=pairs["references"])


def _with_evidence(outcome: Outcome, plan: SyntheticPlan, work: Work) -> SyntheticOutcome:
    made = [stage for stage in plan.stages if isinstance(stage, MakePairs)]
    fields: dict[str, Any] = vars(outcome) | {"pairs": outcome.pairs if made[-1].real_only else 0}
    for name, stage in {**plan.scores, "reverse": plan.reverse_score}.items():
        if result := stage and work.result(stage):
            fields[name] = result["scores"] | {"length_ratio": result["length_ratio"]}
    if not plan.scores:
        sources = _few(plan.read.texts(work).captions[plan.read.request.langs[0]])
        results = Translator.load(plan.exports["after"].export(work).root).run(map(Request, sources))
        translated = zip(sources, results, strict=True)
        fields["examples"] = [{"source": source, "translation": own.translation} for source, own in translated]
    return SyntheticOutcome(
        **fields,
        links=((plan.links and work.result(plan.links)) or {}).get("evidence"),
        models=[{"languages": list(stage.request.langs), "pairs": work.result(stage)} for stage in made],
    )


def _few(items: list[Any]) -> list[Any]:
    return items[:: -(-len(items) // _EXAMPLES) or 1]
