"""Schedules, precision and checkpoint averaging."""
