"""The coordinator over HTTP: metrics for Prometheus and autoscalers, and the console."""
