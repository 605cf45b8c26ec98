"""Values as MessagePack. A value comes back equal and of the same type, or it is refused."""

from fleet.codec.classes import Classes
from fleet.codec.codec import Codec, join_list

__all__ = ["Classes", "Codec", "join_list"]
