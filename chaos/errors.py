class ChaosError(Exception):
    """The rig itself failed, which says nothing about Fleet."""
