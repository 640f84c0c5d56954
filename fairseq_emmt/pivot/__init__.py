"""Images as the pivot: training pairs from captions in two languages, of which none translates another."""
