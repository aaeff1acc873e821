"""The problems, which every contender fits with the same priors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.laws import LAWS

COEFFICIENT_SD = 10.0
SIGMA2_PRIOR = (1.0, 1.0)  # inverse gamma shape and scale
PENALTY_SQUARED_PRIOR = (1.0, 0.1)  # gamma shape and rate


def _design(random, rows, columns):
    """Unit-variance columns with correlation 0.5 between neighbours."""
    X = random.normal(size=(rows, columns - 1))
    for j in range(1, columns - 1):
        X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
    return X


@dataclass(frozen=True)
class Classification:
    model: str
    link: str
    rows: int
    columns: int
    peers: tuple[str, ...] = ()  # besides the NUTS samplers in JAX
    classes: int = 2
    events: float | None = None  # their share of the rows
    chains: int | None = None
    prior: str = ""
    ess: int = 10_000

    @property
    def contenders(self):
        return "jsm", "blackjax", "numpyro", *self.peers

    def data(self):
        """Coefficients are N(0, 1 / p). Ordered classes are equally common."""
        random = np.random.default_rng(0)
        X, count = _design(random, self.rows, self.columns), self.classes - 1
        shape = (self.columns, count) if self.model == "multinomial" else self.columns
        coefficients = random.normal(size=shape) / np.sqrt(self.columns)
        eta = coefficients[0] + X @ coefficients[1:]
        if self.model == "multinomial":
            noise = random.gumbel(size=(self.rows, self.classes))
            return X, np.argmax(np.pad(eta, ((0, 0), (1, 0))) + noise, axis=1)
        law = {"logit": "logistic", "probit": "normal"}.get(self.link, "t")
        utilities = eta + LAWS[law].noise(random, self.rows)
        if self.model == "binary" and not self.events:
            return X, (utilities > 0).astype(int)
        shares = [1 - self.events] if self.events else np.arange(1, self.classes) / self.classes
        return X, np.searchsorted(np.quantile(utilities, shares), utilities)


@dataclass(frozen=True)
class Workload:
    errors: str
    rows: int
    columns: int  # counting the intercept
    contenders: tuple[str, ...] = ("jsm", "blackjax", "numpyro", "nutpie")
    chains: int | None = None  # by default each contender picks its best
    prior: str = ""  # a shrinkage prior, which goes with ten coefficients that fall from 2 to 0.09
    ess: int = 10_000
    classes: None = None

    @property
    def law(self):
        return LAWS[self.errors]

    def data(self):
        random = np.random.default_rng(0)
        X = _design(random, self.rows, self.columns)
        coefficients = random.normal(size=self.columns)
        if self.prior:
            coefficients = np.zeros(self.columns)
            coefficients[1:11] = np.geomspace(2, 0.09, 10)
        return X, coefficients[0] + X @ coefficients[1:] + self.law.noise(random, self.rows)


@dataclass(frozen=True)
class Series:
    model: str
    file: str = ""  # in configs
    t: bool = True
    leverage: bool = False
    contenders: tuple[str, ...] = ("jsm", "stochvol", "blackjax")
    centred: bool = False  # whether NUTS moves the levels, and not their steps
    chains: int | None = None
    prior: str = ""
    ess: int = 1000
    classes: None = None

    def data(self):
        """Without a file, a random walk with steps of 0.3, under t errors with 4 degrees."""
        if self.file:
            return None, np.loadtxt(Path(__file__).parents[1] / "configs" / self.file, skiprows=1)
        random = np.random.default_rng(0)
        return None, np.cumsum(0.3 * random.normal(size=1000)) + random.standard_t(4, 1000)


def _of_family(name, rows, columns):
    if name == "stable":  # its density takes hundreds of complex exponentials a row
        return Workload(name, rows, columns, ("jsm",))
    if LAWS[name].log_likelihood is None:  # JAX's samplers borrow jsm's density; PyMC cannot
        return Workload(name, rows, columns, ("jsm", "blackjax", "numpyro"))
    return Workload(name, rows, columns)


def _sparse(prior, rows, columns):
    contenders = ("jsm", "numpy", "blackjax", "numpyro", "nutpie")
    return Workload("normal", rows, columns, contenders, prior=prior, ess=1000)


_SWEEPS = ("jsm-conditional", "textbook")
_LOGIT_PEERS = ("nutpie", "bayesm")

WORKLOADS = {
    f"{name}-{rows}x{columns}": _of_family(name, rows, columns)
    for name in LAWS
    for rows, columns in ((200, 5), (5000, 10))
} | {
    "t-2000x10": Workload("t", 2000, 10),
    "t-10000x20": Workload("t", 10_000, 20),
    "t-200000x20": Workload("t", 200_000, 20),
    "laplace-2000x10": Workload("laplace", 2000, 10),
    "sweeps-200x5": Workload("t", 200, 5, _SWEEPS),
    "sweeps-2000x10": Workload("t", 2000, 10, _SWEEPS),
    "sweeps-10000x20": Workload("t", 10_000, 20, _SWEEPS),
    "lasso-500x100": _sparse("lasso", 500, 100),
    "horseshoe-500x100": _sparse("horseshoe", 500, 100),
    "horseshoe-200x1000": _sparse("horseshoe", 200, 1000),
    "logit-5000x20": Classification("binary", "logit", 5000, 20, _LOGIT_PEERS),
    "rare-logit-5000x10": Classification("binary", "logit", 5000, 10, _LOGIT_PEERS, events=0.004),
    "probit-5000x20": Classification("binary", "probit", 5000, 20, ("mcmcpack",)),
    "robit-5000x10": Classification("binary", "robit", 5000, 10),
    "robit-nu-5000x10": Classification("binary", "robit-nu", 5000, 10),
    "ordinal-logit-5000x10": Classification("ordinal", "logit", 5000, 10, classes=5),
    "ordinal-probit-5000x10": Classification("ordinal", "probit", 5000, 10, classes=5),
    "multinomial-5000x10": Classification("multinomial", "logit", 5000, 10, _LOGIT_PEERS, 4),
    "volatility": Series("volatility", "eur_usd.csv", t=False),
    "volatility-t": Series("volatility", "eur_usd.csv"),
    "volatility-t-leverage": Series("volatility", "sp500.csv", leverage=True),
    "local-level": Series("level", contenders=("jsm", "blackjax", "numpyro", "nutpie")),
    "gpu": Workload("t", 2000, 10, ("jsm", "numpyro"), chains=4096),
}
