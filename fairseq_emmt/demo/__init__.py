"""The whole pipeline on drawn scenes."""
