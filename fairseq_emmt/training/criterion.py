"""fairseq's label-smoothed criterion, computed together with the output layer."""

from typing import Any

from fairseq.criterions import label_smoothed_cross_entropy as stock


class LabelSmoothedCrossEntropyCriterion(stock.LabelSmoothedCrossEntropyCriterion):
    """It has the stock name because a resume compares class names, and either may continue the other."""

    @classmethod
    def replacing(cls, criterion: Any) -> Any:
        """Our form of a stock criterion, or that criterion itself if it needs the whole distribution."""
        plain = type(criterion) is stock.LabelSmoothedCrossEntropyCriterion
        if not plain or criterion.report_accuracy or criterion.ignore_prefix_size:
            return criterion
        return cls(criterion.task, criterion.sentence_avg, criterion.eps)

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, int, dict]:
        if not (reduce and model.training):
            return super().forward(model, sample, reduce)
        target, tokens = sample["target"], sample["ntokens"]
        loss, nll = model(**sample["net_input"], target=target, smoothing=self.eps)
        size = len(target) if self.sentence_avg else tokens
        log = {"loss": loss.detach(), "nll_loss": nll, "ntokens": tokens, "nsentences": len(target)}
        return loss, size, {**log, "sample_size": size}
