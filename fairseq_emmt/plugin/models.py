"""The architectures: each backbone with both methods' additions, and the papers' sizes."""

from argparse import ArgumentParser, Namespace
from typing import Any

from fairseq.models import ARCH_MODEL_NAME_REGISTRY, lstm, register_model, register_model_architecture, transformer

from fairseq_emmt.core.model import set_defaults
from fairseq_emmt.fusion.backbones import FusingLSTM, FusingTransformer
from fairseq_emmt.fusion.hooks import Fusing
from fairseq_emmt.mixture.gate import Mixture
from fairseq_emmt.mixture.multi_source import MultiSourceLSTM
from fairseq_emmt.pretrained.fusion import FusingPretrained
from fairseq_emmt.reconstruction.model import Reconstructing


class EMMTModel(Reconstructing, Fusing):
    """A backbone with whatever its task recorded in the model's settings. Under a stock task that is nothing."""

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument(
            "--object-dropout", type=float, help="dropout on projected object vectors (default: --dropout)"
        )

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> "EMMTModel":
        model = super().build_model(args, task)
        model.add_reconstruction(args)
        model.add_fusion(args)
        return model


@register_model("emmt_transformer")
class EMMTTransformer(EMMTModel, FusingTransformer):
    pass


@register_model("emmt_lstm")
class EMMTLSTM(EMMTModel, FusingLSTM):
    pass


@register_model("emmt_pretrained")
class EMMTPretrained(EMMTModel, FusingPretrained):
    pass


register_model("multi_source_lstm")(MultiSourceLSTM)
register_model("moe_ensemble")(Mixture)


@register_model_architecture("emmt_transformer", "emmt_transformer")
def emmt_transformer(args: Namespace) -> None:
    """The sizes of Huang et al. (2021)."""
    set_defaults(args, encoder_embed_dim=128, encoder_ffn_embed_dim=256, separate_embeddings=False)
    set_defaults(args, encoder_layers=4, decoder_layers=4, encoder_attention_heads=4, decoder_attention_heads=4)
    set_defaults(args, dropout=0.2)
    set_defaults(args, attention_dropout=args.dropout, activation_dropout=args.dropout)
    set_defaults(args, object_dropout=args.dropout)
    transformer.base_architecture(args)


@register_model_architecture("emmt_lstm", "emmt_lstm")
def emmt_lstm(args: Namespace) -> None:
    """The sizes of Huang et al. (2021), reading their 500 units as both directions together."""
    set_defaults(args, encoder_embed_dim=500, encoder_bidirectional=True, dropout=0.3)
    width = args.encoder_embed_dim
    set_defaults(args, encoder_hidden_size=width // 2, decoder_embed_dim=width, object_dropout=args.dropout)
    set_defaults(args, decoder_hidden_size=args.decoder_embed_dim)
    # Any other output width would add a linear layer that the paper does not have.
    set_defaults(args, decoder_out_embed_dim=args.decoder_hidden_size)
    lstm.base_architecture(args)


@register_model_architecture("emmt_lstm", "paraphrase_lstm")
@register_model_architecture("multi_source_lstm", "multi_source_lstm")
def paraphrase_lstm(args: Namespace) -> None:
    """The sizes of Effendi et al. (2020), reading their 512 units as both directions together."""
    set_defaults(args, encoder_embed_dim=512)
    emmt_lstm(args)


@register_model_architecture("emmt_pretrained", "emmt_pretrained")
def emmt_pretrained(args: Namespace) -> None:
    set_defaults(args, dropout=0.1)
    set_defaults(args, object_dropout=args.dropout)


@register_model_architecture("moe_ensemble", "moe_ensemble")
def moe_ensemble(args: Namespace) -> None:
    set_defaults(args, experts=None, gate_hidden_size=None, gate_dropout=0.5)


def adopt_preset(args: Namespace) -> None:
    """Turn a stock preset, such as `transformer_tiny`, into our backbone with the sizes and sharing that it has set."""
    kind = ARCH_MODEL_NAME_REGISTRY.get(getattr(args, "arch", None))
    if kind in ("transformer", "lstm"):
        args.arch = args._name = f"emmt_{kind}"
        set_defaults(args, separate_embeddings=True, object_dropout=args.dropout)
