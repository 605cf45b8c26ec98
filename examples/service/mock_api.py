"""A stand-in for a geocoding API that allows 10 requests a second. Its coordinates are made up."""

import time
import zlib
from collections import Counter, deque

from fastapi import FastAPI, HTTPException

LIMIT = 10

api = FastAPI()
recent: deque[float] = deque(maxlen=LIMIT)
counts = Counter(served=0, refused=0)


@api.get("/search")
async def search(name: str) -> dict[str, str | float]:
    now = time.monotonic()
    if len(recent) == LIMIT and now - recent[0] < 1:
        counts["refused"] += 1
        raise HTTPException(429, headers={"Retry-After": "1"})
    recent.append(now)
    counts["served"] += 1
    if name == "nowhere":
        raise HTTPException(404)
    x, y = divmod(zlib.crc32(name.encode()) % 1_000_000, 1000)
    return {"name": name, "x": x, "y": y}


@api.get("/counts")
async def get_counts() -> dict[str, int]:
    return counts
