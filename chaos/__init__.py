"""Runs Fleet through real faults, and checks its promises from the records of producers and jobs."""
