"""What every method builds on: the tokeniser, the backbones, the task, the criterion and checkpoints."""
