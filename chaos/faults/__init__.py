"""Each fault does its damage, waits, and repairs it. Its length is counted in leases."""
