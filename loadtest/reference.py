"""What afterpull's speed is measured against."""

import math
import os
import uuid

from fastapi import FastAPI
from pydantic import BaseModel
from redis.asyncio import Redis

ARMS = [f"arm{number}" for number in range(10)]

app = FastAPI()
store = Redis.from_url(os.environ["REFERENCE_REDIS"], decode_responses=True, max_connections=1000)


class Select(BaseModel):
    experiment: str


@app.post("/empty")
async def ceiling() -> dict[str, str]:
    return {}


@app.post("/select")
async def baseline(body: Select) -> dict[str, str]:
    """UCB as one would first write it: a round trip to read the totals, and one to record the pull."""
    totals = await store.hgetall(f"{body.experiment}:totals")
    pulls = {arm: int(totals.get(f"pulls:{arm}", 0)) + 1 for arm in ARMS}
    spread = 2 * math.log(sum(pulls.values()))
    arm = max(ARMS, key=lambda arm: float(totals.get(f"sum:{arm}", 0)) / pulls[arm] + math.sqrt(spread / pulls[arm]))
    pull_id = uuid.uuid4().hex
    async with store.pipeline() as transaction:
        transaction.hincrby(f"{body.experiment}:totals", f"pulls:{arm}")
        await transaction.set(f"pull:{pull_id}", arm, ex=604_800).execute()
    return {"pull_id": pull_id, "arm": arm}


@app.get("/healthz")
async def health() -> dict[str, str]:
    return {}
