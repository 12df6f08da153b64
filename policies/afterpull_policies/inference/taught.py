"""Fitting the models of features where imported logs may have added examples.

As with the arms' rates, the policy follows the logs only as far as it trusts them. That also gives the experiment's
own rewards the chance to show whether they hold.
"""

from dataclasses import replace

import numpy as np

from ..arrays import Floats
from ..evidence.arm_sums import ArmSums
from ..evidence.audience import Audience
from ..evidence.examples import Examples
from ..model.context.learning import learn
from ..model.context.model import DRAWS, ContextModel
from ..model.features.model import FeatureModel
from ..model.features.offsets import log_factors_within_arms
from ..model.imported_examples import Taught
from ..model.posterior import Posterior
from .candidates import CandidateFit, fit_candidates

_BLIND_EVENTS = 100.0  # until it has about so many, a catalogue with no log would choose nearly at random


def fit_taught_candidates(
    taught: Taught, cold: Posterior, previous: FeatureModel | None
) -> tuple[CandidateFit | None, ArmSums]:
    fit, sums = fit_candidates(taught.examples, taught.posterior, previous)
    if fit and taught.trust is not None:
        events = max(it.moments.amount.sum() / it.moments.typical.item() for it in cold.exposures.values())
        share = float((1 - taught.trust) / (1 + events / _BLIND_EVENTS))
        fit = fit._replace(model=replace(fit.model, random_share=share))
    return fit, sums


def fit_taught_contexts(
    taught: Taught, own: Examples, cold: Posterior, previous: ContextModel | None, offsets: Floats | None = None
) -> ContextModel:
    """Estimates and the verdict are adjusted for the model's audience, so no log has a say in that."""
    model = learn(taught.examples, taught.posterior.evidence, previous, offsets)
    if taught.trust is None:
        return model
    draws, count = model.draws.copy(), round((1 - taught.trust) * DRAWS)
    if not len(own.rows):
        ones, draws[..., :count] = np.ones((len(cold.exposures), 1, cold.design.arms)), 0
        return replace(model, draws=draws, untaught=count, audience=Audience(ones, ones, 0 * ones[:, 0]))
    untaught, table = fit_contexts_afresh(own, cold), own.table.of_side("visitor")
    # The two have different terms, so each draw becomes the weights that come closest to it on the own visitors.
    nearest = np.linalg.lstsq(model.design_in(table), untaught.design_in(table), rcond=1e-3)[0]
    draws[..., :count] = np.tensordot(nearest, untaught.draws[..., :count].astype(np.float32), 1)
    return replace(model, draws=draws, untaught=count, audience=untaught.audience)


def fit_contexts_afresh(examples: Examples, posterior: Posterior) -> ContextModel:
    features, _ = fit_candidates(examples, posterior, None)
    return learn(
        examples, posterior.evidence, None, log_factors_within_arms(features.model, examples) if features else None
    )
