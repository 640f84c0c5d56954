"""The parts of `emmt ground`: phrases, and where their boxes come from."""
