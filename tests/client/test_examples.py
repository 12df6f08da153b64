import sys
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np

from afterpull.client import Client
from afterpull.offline import simulate
from afterpull.server.settings import Settings
from examples import traffic
from loadtest import servers

EXAMPLES = Path(traffic.__file__).parent


def test_the_ad_backend_records_a_sale_once_and_outlives_an_outage(tmp_path):
    uvicorn = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "ad_backend:app"]
    with (
        servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", "--config", EXAMPLES / "experiments.toml") as service,
        servers.WebServer(uvicorn, tmp_path, {"AFTERPULL_URL": service.url, "AD_BUDGET_SECONDS": "10"}) as backend,
        httpx.Client(base_url=backend.url, timeout=30) as shopper,
        Client(service.url, timeout=30) as client,
    ):
        ads = [shopper.get("/ad", params={"user": user}).json() for user in range(12)]
        assert shopper.get(ads[0]["link"]).is_redirect
        pull_id = ads[0]["link"].partition("=")[2]
        order = {"order_id": "1", "pull_id": pull_id, "total": 60, "placed_at": datetime.now(UTC).isoformat()}
        uploads = [shopper.post("/orders", json=[order]).json() for _ in range(2)]
        servers.wait_until(lambda: any(row["short"] for row in client.pulls("ads")["pulls"]), "the click")

        assert uploads == [{"1": "recorded"}, {"1": "duplicate"}]
        rows = {row["pull_id"]: row for row in client.pulls("ads")["pulls"]}
        assert (rows[pull_id]["short"], rows[pull_id]["long"], len(rows)) == (1, 60, 12)
        assert "discount" not in {row["arm"] for row in rows.values()}

        service.kill()
        assert shopper.get("/ad?user=1").json() == {"headline": "See what is new", "link": "/click?pull_id="}


def test_the_example_config_is_valid():
    assert list(Settings(config=EXAMPLES / "experiments.toml").experiments()) == ["ads", "newsletter"]


def test_the_traffic_example_finds_the_model_that_fits_the_field():
    rng = np.random.default_rng(0)
    full = np.tile(rng.uniform(5, 25, (20, 1)), 30)  # each place has its own steady speed
    sparse = np.where(rng.random(full.shape) < 0.4, full, np.nan)
    full[:, :3] = np.nan
    world = traffic.Traffic(sparse, full)
    world.rounds = 5_000

    results = simulate(world, ["thompson", "uniform"], runs=2)

    assert world.arm_names[np.nanmean(world.long, axis=1).argmax()] == "same place"
    assert results["thompson"].regret < results["uniform"].regret / 2
