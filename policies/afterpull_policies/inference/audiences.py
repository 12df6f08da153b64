"""The audiences that some examples show by themselves, with no help from an earlier fit or an imported log."""

import numpy as np

from ..evidence.audience import Audience
from ..evidence.examples import Examples
from ..model.context.learning import learn
from ..model.features.offsets import log_factors_within_arms
from ..model.posterior import Posterior
from .candidates import fit_candidates


def audience_in(examples: Examples, posterior: Posterior) -> Audience:
    if not len(examples.rows):
        ones = np.ones((len(posterior.exposures), 1, posterior.design.arms))
        return Audience(ones, ones, 0 * ones[:, 0])
    features, _ = fit_candidates(examples, posterior, None)
    offsets = log_factors_within_arms(features.model, examples) if features else None
    return learn(examples, posterior.evidence, None, offsets).audience
