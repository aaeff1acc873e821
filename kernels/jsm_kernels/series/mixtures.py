"""Normal mixtures for the logarithm of a squared standard normal."""

from typing import NamedTuple


class Mixture(NamedTuple):
    weights: tuple[float, ...]
    means: tuple[float, ...]
    variances: tuple[float, ...]


_SHIFT = -1.2704  # which Kim, Shephard and Chib leave out of their table

# Kim, Shephard and Chib (1998), table 4; Omori, Chib, Shephard and Nakajima (2007), table 1.
# fmt: off
MIXTURES = {
    7: Mixture(
        (0.00730, 0.10556, 0.00002, 0.04395, 0.34001, 0.24566, 0.25750),
        tuple(m + _SHIFT for m in (
            -10.12999, -3.97281, -8.56686, 2.77786, 0.61942, 1.79518, -1.08819
        )),
        (5.79596, 2.61369, 5.17950, 0.16735, 0.64009, 0.34023, 1.26261),
    ),
    10: Mixture(
        (0.00609, 0.04775, 0.13057, 0.20674, 0.22715, 0.18842, 0.12047, 0.05591, 0.01575, 0.00115),
        (1.92677, 1.34744, 0.73504, 0.02266, -0.85173, -1.97278, -3.46788, -5.55246, -8.68384,
         -14.65),
        (0.11265, 0.17788, 0.26768, 0.40611, 0.62699, 0.98583, 1.57469, 2.54498, 4.16591, 7.33342),
    ),
}
# fmt: on
