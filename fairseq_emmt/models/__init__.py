"""The two backbones, and the reconstruction parts that they share."""
