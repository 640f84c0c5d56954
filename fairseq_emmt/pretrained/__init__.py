"""A public translator of transformers as a third backbone."""
