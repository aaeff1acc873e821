"""The host's loop over compiled chunks, with its diagnostics, memory budget and checkpoints."""
