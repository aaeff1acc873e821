"""A prior of your own on coefficients: a random walk, as for the lags of one predictor."""

from typing import Any

import jsm
from jsm.distributions.base import GaussianPrior


class RandomWalk(GaussianPrior):
    """The first coefficient has the deviation `first_sd`, and each next step has `step_sd`."""

    first_sd: Any = jsm.parameter(lower=0)
    step_sd: Any = jsm.parameter(lower=0)

    def mean_and_root(self, count, xp, dtype):
        differences = xp.eye(count, dtype=dtype) - xp.eye(count, k=-1, dtype=dtype)
        sds = xp.where(xp.arange(count) == 0, self.first_sd, self.step_sd)
        return xp.zeros(count, dtype), differences / sds[:, None]
