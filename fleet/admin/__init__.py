"""Looking at the fleet and changing it, for operators."""
