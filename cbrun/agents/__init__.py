"""Agent specs, the built-in ones, and readers of their transcripts."""
