"""A carousel of four items out of seven, with simulated shoppers.

    afterpull serve
    python examples/carousel.py

The second slot draws the eye most, and few shoppers scroll to the fourth. afterpull is told neither.
"""

import os
import random
from collections import Counter

from afterpull.client import Client, Feedback, Pull

EXPERIMENT = "carousel"
APPEAL = {"kettle": 0.6, "lamp": 0.35, "rug": 0.25, "mug": 0.15, "vase": 0.05, "clock": 0.05, "stool": 0.05}
ATTENTION = [0.5, 1.0, 0.3, 0.3]
SCROLLS_TO_THE_END = 0.5
PURCHASES_PER_CLICK = 0.3


def visit(bandit: Client, shopper: int, rng: random.Random) -> list[Pull]:
    in_stock = [item for item in APPEAL if item != "stool" or shopper % 2]
    slate = bandit.select_slate(EXPERIMENT, len(ATTENTION), eligible=in_stock, unit=shopper, fallback=in_stock)
    feedback = []
    for pull, attention in zip(slate, ATTENTION, strict=True):
        if pull is slate[-1] and rng.random() > SCROLLS_TO_THE_END:
            feedback.append(Feedback("void", pull.pull_id))  # it was never seen
        elif rng.random() < APPEAL[pull.arm] * attention:
            feedback.append(Feedback("short", pull.pull_id, 1))
            if rng.random() < PURCHASES_PER_CLICK:
                order = {"experiment": EXPERIMENT, "unit": shopper, "event_id": f"{shopper}-{pull.arm}"}
                feedback.append(Feedback("long", reward=1, arm=pull.arm, **order))
    bandit.feedback_batch(feedback)
    return slate


def run(bandit: Client, visits: int) -> tuple[str, ...]:
    """Returns the slate that was shown most often towards the end."""
    bandit.put_experiment(EXPERIMENT, APPEAL, attribution="last_click", short_label="clicks", long_label="sales")
    rng = random.Random(0)
    slates = [tuple(pull.arm for pull in visit(bandit, shopper, rng)) for shopper in range(visits)]
    return Counter(slates[-visits // 5 :]).most_common(1)[0][0]


if __name__ == "__main__":
    url, key = os.environ.get("AFTERPULL_URL", "http://127.0.0.1:8000"), os.environ.get("AFTERPULL_KEY")
    with Client(url, key=key, timeout=10) as client:
        print("The usual slate:", *run(client, visits=3_000))
        print("Slot effects:", *(f"{slot['estimate']:.2f}" for slot in client.stats(EXPERIMENT)["slots"]))
