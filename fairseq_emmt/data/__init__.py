"""fairseq datasets for reconstruction and for the two tasks together."""
