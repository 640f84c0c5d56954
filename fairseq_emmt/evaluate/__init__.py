"""Scores for translations and boxes."""
