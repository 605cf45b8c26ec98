"""Submits jobs and waits for their outcomes. It works with definitions, and never sees the app."""
