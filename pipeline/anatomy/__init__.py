"""Where things are in a head: its brain, its tissues and its structures."""
