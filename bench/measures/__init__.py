"""Each measure takes a trial, and returns its figures. bench/catalog.py lists them."""
