"""Where things are in a head: alignment, masks and tissues."""
