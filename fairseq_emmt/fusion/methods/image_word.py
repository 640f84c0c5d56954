"""IMG_W (Calixto et al. 2017): the projected image is the source's first word."""

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text


class ImageWord(Fusion):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.projection = backbone.projection(backbone.words, scale=backbone.word_scale)

    def before_encoder(self, text: Text, batch: Batch) -> Text:
        return Text(self.projection(batch.vector).unsqueeze(0), batch.padding[:, :1]).followed_by(text)
