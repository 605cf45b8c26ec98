"""Integrations. Each needs the extra of its name, and uses only what Fleet offers its users."""
