"""Reading and writing files. Needs numpy and nothing heavier."""
