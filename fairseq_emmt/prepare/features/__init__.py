"""The parts of `emmt extract`: the image encoder, and features that were made elsewhere."""
