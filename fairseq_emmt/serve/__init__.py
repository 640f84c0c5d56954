"""`emmt serve`: translators behind LibreTranslate's protocol. It needs no torch."""
