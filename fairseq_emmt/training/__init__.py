"""Optimisers, schedules and checkpoint averaging."""
