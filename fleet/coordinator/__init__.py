"""The coordinator only observes: it measures profiles, and publishes figures for people and autoscalers."""
