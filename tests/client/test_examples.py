import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np
import pytest

from afterpull.client import Client
from afterpull.offline import simulate
from afterpull.server.settings import Settings
from examples import carousel, ranked_ads, traffic
from loadtest import servers

EXAMPLES = Path(traffic.__file__).parent


@pytest.mark.slow
def test_the_ad_backend_records_a_sale_once_and_outlives_an_outage(tmp_path):
    uvicorn = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "ad_backend:app"]
    with (
        servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", "--config", EXAMPLES / "experiments.toml") as service,
        servers.WebServer(uvicorn, tmp_path, {"AFTERPULL_URL": service.url, "AD_BUDGET_SECONDS": "10"}) as backend,
        httpx.Client(base_url=backend.url, timeout=30) as shopper,
        Client(service.url, timeout=30) as client,
    ):
        ads = [shopper.get("/ad", params={"user": user}).json() for user in range(12)]
        assert [shopper.get("/ad", params={"user": 0}).json() for _ in range(30)] == [ads[0]] * 30
        assert shopper.get(ads[0]["link"]).is_redirect
        servers.wait_until(lambda: any(row["short"] for row in client.pulls("ads")["pulls"]), "the click")
        now = datetime.now(UTC).isoformat()
        orders = [{"order_id": number, "user": number, "total": 60, "placed_at": now} for number in range(1001)]
        uploads = [Counter(shopper.post("/orders", json=orders).json().values()) for _ in range(2)]
        assert uploads == [{"recorded": 12, "unattributed": 989}, {"duplicate": 12, "unattributed": 989}]
        assert shopper.post("/orders", json=[orders[0] | {"total": 20, "refunds": 1}]).json() == {"0": "recorded"}

        rows = {row["pull_id"]: row for row in client.pulls("ads")["pulls"]}
        first = rows[ads[0]["link"].partition("=")[2]]
        assert (first["short"], first["long"], len(rows), client.stats("ads")["unattributed"]) == (1, 20, 12, 989)
        assert "discount" not in {row["arm"] for row in rows.values()}
        # The service fits its context model in a process of its own.
        servers.wait_until(lambda: client.stats("ads")["context"], "a context model")

        service.kill()
        assert shopper.get("/ad?user=1").json() == {"headline": "See what is new", "link": "/click?pull_id="}


@pytest.mark.slow
def test_the_carousel_puts_the_best_item_in_the_best_slot(live_service):
    with Client(live_service.url, timeout=30) as client:
        assert carousel.run(client, visits=1_200)[1] == "kettle"


@pytest.mark.slow
def test_the_ranked_ads_beat_their_ranker_and_keep_to_the_budget(live_service):
    with Client(live_service.url, timeout=30) as client:
        assert ranked_ads.run(client, visits=4_000) == pytest.approx(ranked_ads.ITS_SHARE, abs=0.025)
        assert client.stats(ranked_ads.EXPERIMENT)["holdout"]["gain"]["long"]["total"]["lower"] > 0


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
