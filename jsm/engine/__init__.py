"""The pure loops over sweeps, chains and warm-up, which run inside `jit`."""
