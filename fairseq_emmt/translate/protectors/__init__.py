"""Protectors find the spans of a text that must reach its translation: exactly, by value, or as a term."""
