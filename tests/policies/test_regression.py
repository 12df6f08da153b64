"""The regression against a textbook implementation."""

import numpy as np
import pytest
import statsmodels.api as sm

from afterpull_policies.model import regression
from afterpull_policies.model.regression import Counts, regress


@pytest.mark.parametrize(("arms", "blocks"), [(4, 9), (9, 4)], ids=["more blocks", "more arms"])
def test_effects_and_their_errors_are_those_of_a_poisson_glm(arms, blocks, monkeypatch):
    monkeypatch.setattr(regression, "EFFECT_PRIOR", 1e-4)
    rng = np.random.default_rng(0)
    exposure = rng.lognormal(7, 1.5, (arms, blocks)) * (rng.random((arms, blocks)) < 0.8)
    events = rng.poisson(exposure * np.outer(rng.uniform(0.01, 0.04, arms), rng.lognormal(0, 0.7, blocks))) * 1.0
    traffic = exposure.sum(axis=0)[None, None]
    rates = regress(Counts(events[None], exposure[None], traffic, 0 * traffic), level_prior=0 * traffic + 1e-4).rates(
        arms
    )

    arm, block = np.nonzero(exposure)
    design = np.hstack([np.eye(arms)[arm, 1:], np.eye(blocks)[block]])
    glm = sm.GLM(events[arm, block], design, sm.families.Poisson(), exposure=exposure[arm, block]).fit()
    effects, errors = glm.params[: arms - 1], glm.bse[: arms - 1]

    level_errors, own = rates.level_errors[0], 1 / events.sum(axis=1)
    variances = own[1:] + own[0] + ((level_errors[1:] - level_errors[0]) ** 2).sum(axis=1)
    assert np.abs((np.log(rates.mean[0, 1:] / rates.mean[0, 0]) - effects) / errors).max() < 0.1
    assert np.sqrt(variances) == pytest.approx(errors, rel=0.01)
    assert rates.mean[0, 0] == pytest.approx(
        np.average(np.exp(glm.params[arms - 1 :]), weights=traffic[0, 0]), rel=0.01
    )
