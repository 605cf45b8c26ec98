"""The coordinator over HTTP: figures for Prometheus and autoscalers, and the console."""
