"""Effendi et al. (2020): translators trained on paraphrases, and the gate that mixes them."""
