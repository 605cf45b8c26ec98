"""What users declare and call: the app, its profiles and its tasks."""
