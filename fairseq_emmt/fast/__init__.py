"""Every speed trick. The same mathematics runs without this folder, as `--plain-step` shows."""
