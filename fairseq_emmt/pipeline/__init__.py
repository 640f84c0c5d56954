"""`emmt train`: from a table to an exported translator, by the ordinary steps."""
