"""Starting a trainer, with its options and its log; optimisers, schedules and checkpoint averaging."""
