"""`fleet top`: a live table of the profiles."""
