"""Mends faults of fairseq, hydra and omegaconf, by changing them in place."""
