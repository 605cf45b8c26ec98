"""The HTTP side. It asks for one vector at a time, and Fleet forms the batches."""

import logging
from typing import Annotated

from embedder import embed
from fastapi import Body, FastAPI, Request
from fastapi.responses import JSONResponse

from fleet import JobExpired, QueueFull, Unavailable

log = logging.getLogger(__name__)
web = FastAPI()


@web.exception_handler(JobExpired)
@web.exception_handler(QueueFull)
@web.exception_handler(Unavailable)
async def busy(request: Request, error: Exception) -> JSONResponse:
    log.warning("answering 503 after %s: %s", type(error).__name__, error)
    return JSONResponse({"detail": "try again soon"}, 503, {"Retry-After": "5"})


@web.post("/embed")
async def get_vector(text: Annotated[str, Body(embed=True, max_length=10_000)]) -> list[float]:
    vector = await embed.aio.call(text)
    numbers: list[float] = vector.tolist()
    return numbers
