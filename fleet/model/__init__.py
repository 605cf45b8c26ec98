"""Values, options and declarations. Nothing here does I/O."""
