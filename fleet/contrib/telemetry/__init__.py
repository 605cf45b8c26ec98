"""What the OpenTelemetry and Sentry integrations have in common."""
