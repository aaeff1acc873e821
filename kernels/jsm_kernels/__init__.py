"""Pure JAX kernels for one chain, in float32 and float64. Public as `jsm.kernels`."""

from jsm_kernels.conditionals.coefficients import (
    WhitenedRegression,
    draw_coefficients,
    draw_whitened_coefficients,
    whiten_regression,
)
from jsm_kernels.conditionals.degrees_of_freedom import update_nu
from jsm_kernels.conditionals.scales import draw_precisions, draw_variances
from jsm_kernels.conditionals.variance import draw_sigma2
from jsm_kernels.metropolis.moves import update_block
from jsm_kernels.metropolis.proposal import Proposal, estimate_proposal
from jsm_kernels.series.paths import draw_path
from jsm_kernels.series.states import draw_states
from jsm_kernels.special.gig import log_bessel_k
from jsm_kernels.special.student_t import sum_t_log_density, t_log_cdf, t_log_density
from jsm_kernels.variates.gamma import gamma, log_gamma
from jsm_kernels.variates.gig import gig
from jsm_kernels.variates.polya_gamma import polya_gamma
from jsm_kernels.variates.stable import positive_stable
from jsm_kernels.variates.truncated_normal import truncated_normal

__all__ = [
    "Proposal",
    "WhitenedRegression",
    "draw_coefficients",
    "draw_path",
    "draw_precisions",
    "draw_sigma2",
    "draw_states",
    "draw_variances",
    "draw_whitened_coefficients",
    "estimate_proposal",
    "gamma",
    "gig",
    "log_bessel_k",
    "log_gamma",
    "polya_gamma",
    "positive_stable",
    "sum_t_log_density",
    "t_log_cdf",
    "t_log_density",
    "truncated_normal",
    "update_block",
    "update_nu",
    "whiten_regression",
]
