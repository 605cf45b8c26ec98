"""Streams: the items of a generator task, from the process that runs it, through Redis, to whoever reads them."""
