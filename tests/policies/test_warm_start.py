import numpy as np
import pytest

from afterpull_policies.evidence.signals import LONG, SHORT
from afterpull_policies.model.warm_start import agreement, trust_from

OLD, PULLS = np.array([[100.0, 200, 300]]), np.full((1, 3), 2_000.0)


def trust(short, long):
    return trust_from({it: agreement(OLD, PULLS, *seen) for it, seen in ((SHORT, short), (LONG, long))}).item()


def test_trust_follows_the_differences_between_arms_and_not_their_level():
    nothing, alike, doubled, turned = (0 * OLD, 0 * PULLS), (OLD, PULLS), (2 * OLD, PULLS), (OLD[:, ::-1], PULLS)
    assert trust(nothing, nothing) == pytest.approx(0.55)
    assert 0.8 < trust(alike, nothing) < 0.55 / 0.6 < trust(alike, alike)
    assert trust(doubled, doubled) > 0.98
    assert max(trust(turned, nothing), trust(alike, turned)) < 1e-6


def test_clicks_in_which_the_arms_never_differed_confirm_nothing():
    flat = np.full((1, 3), 400.0)
    assert abs(agreement(flat, PULLS, flat, PULLS).item()) < 0.5
