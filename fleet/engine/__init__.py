"""One profile's leased jobs, from claim to settlement, for workers and callers alike."""
