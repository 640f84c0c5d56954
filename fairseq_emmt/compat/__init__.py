"""The only code that changes objects of fairseq, hydra or torch."""
