"""`emmt translate --table`: a table comes back as it was, with columns of translations added. It needs no torch."""
