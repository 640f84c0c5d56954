"""From captions and images to a corpus folder."""
