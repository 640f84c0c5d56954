"""`emmt export`: checkpoints and public models to a folder that translates on its own."""
