"""Judges a run from its records. It shares no code with Fleet."""
