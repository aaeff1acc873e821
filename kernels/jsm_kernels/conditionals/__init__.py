"""Full conditional draws, each for one chain."""
