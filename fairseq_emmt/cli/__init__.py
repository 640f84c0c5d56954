"""The `emmt` command: it parses, calls one function and prints."""
