"""What producers use: the app, its profiles and tasks, and jobs."""
