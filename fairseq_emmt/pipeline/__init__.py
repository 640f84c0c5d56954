"""`emmt train`: `plan.py` lists the stages that a request calls for, and `run.py` does those that are not done."""
