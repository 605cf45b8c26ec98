"""The coordinator only observes: it measures profiles, and publishes metrics for people and autoscalers."""
