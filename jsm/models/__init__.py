"""Models, each a short list of conditional updates."""

from jsm.models.base import Model
from jsm.models.categorical.binary import Binary
from jsm.models.categorical.multinomial import Multinomial
from jsm.models.categorical.ordinal import Ordinal
from jsm.models.custom import sweep
from jsm.models.dynamic.model import Dynamic
from jsm.models.regression.model import Regression
from jsm.models.volatility.model import Volatility

__all__ = [
    "Binary",
    "Dynamic",
    "Model",
    "Multinomial",
    "Ordinal",
    "Regression",
    "Volatility",
    "sweep",
]
