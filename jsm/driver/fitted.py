"""`Fit`, the result of `jsm.fit`, and `load`.

Each method imports its implementation when called, so that sampling does not import pandas,
matplotlib or xarray.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jsm.results.record import FitRecord

if TYPE_CHECKING:
    import pandas as pd

    from jsm.results.loo import Loo
    from jsm.results.tables import Table


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Fit(FitRecord):
    """Posterior draws, with their diagnostics, model and data.

    Attributes:
        model: The model, with its default priors made explicit.
        draws: NumPy arrays shaped (chain, draw, ...), in the data's own units.
        rows: Summaries of values that are not stored draw by draw: each row's `weight`, and each
            coefficient's `shrinkage`.
        paths: For a time series, a random sample of the draws with their paths, shaped likewise.
        notes: Warnings about the data, such as a repeated column or an exact fit.
        summaries: With `summaries_only`, each parameter's mean and deviation over all the draws,
            of which `draws` is then an evenly spaced sample.
    """

    def summary(self) -> "Table":
        """A data frame of each parameter's posterior. It prints under any warning."""
        from jsm.results import tables

        return tables.build_summary(self)

    def summarize_modes(self) -> "pd.DataFrame":
        """A row for each mode among the draws, the largest first.

        It has the mode's "share" of the posterior with its Monte Carlo error, each parameter's
        median in it, and the "downweighted_rows", whose weight there is below 0.1.
        """
        from jsm.results import modes

        return modes.summarize_modes(self)

    def outliers(self) -> "pd.DataFrame":
        """Each row's posterior weight and residual, most outlying first.

        Rows have the index labels of pandas data, and otherwise count from 1.
        An ordinary row has a weight near 1, and a row that the fit ignores has a weight near 0.
        """
        from jsm.results import tables

        return tables.rank_outliers(self)

    def predict(self, new: Any = None, interval: float | None = None) -> "pd.DataFrame":
        """Predictions for each row.

        For a continuous response: the "mean" and "sd" of its expected value, with an interval from
        "lower" to "upper", and one for a new observation from "y_lower" to "y_upper". For classes,
        the probability of each. For a time series, `new` rows follow the data, as in `forecast`.

        Args:
            new: A table with the formula's columns, a matrix like X, or `Data`. By default, the
                fitted rows. The result has the index of a pandas `new`.
            interval: A probability, by default 0.9. Classes have no interval by default, and given
                one, their columns have an outer level: "mean", "sd", "lower" and "upper".
        """
        from jsm.results import predictions

        return predictions.predict(self, new, interval)

    def simulate(self, new: Any = None, count: int = 200, *, seed: int = 0) -> np.ndarray:
        """Posterior predictive responses, shaped (count, row). Classes are codes.

        The random numbers depend on `seed`, the fit and the rows, so only the same call repeats.
        """
        from jsm.results import predictions

        return predictions.simulate(self, new, count, seed)

    def log_likelihood(self) -> np.ndarray:
        """The log likelihood of the observed rows with latent scales integrated out, shaped (chain,
        draw, row)."""
        from jsm.results import loo

        return loo.compute_log_likelihood(self)

    def loo(self) -> "Loo":
        """How well each row is predicted without it, by Pareto-smoothed importance sampling."""
        from jsm.results import loo

        return loo.compute_loo(self)

    def plot(self, kind: str | None = None, *, x: Any = None, interval: float = 0.9) -> Any:
        """A matplotlib figure.

        Args:
            kind: "traces", "coefficients", "outliers", "fit", "check", "volatility" or "states".
                By default, the one that best suits the model.
            x: For "fit", the variable to plot against, with the others held at typical values.
                For "check" of classes, the variable to group by, or a value for each fitted row.
        """
        from jsm import plots

        return plots.plot(self, kind, x, interval)

    def to_datatree(self, pointwise: bool | None = None) -> Any:
        """An xarray tree in ArviZ's layout.

        It has the pointwise log likelihood if that is within 32 MB. `pointwise=True` adds it at
        any size, with simulated responses, and False leaves both out.
        """
        from jsm.storage import trees

        return trees.build_datatree(self, pointwise)

    def to_arviz(self, pointwise: bool | None = None) -> Any:
        """The result of `to_datatree`, converted to the type that the installed ArviZ expects."""
        from jsm.storage import trees

        return trees.convert_to_arviz(self.to_datatree(pointwise))

    def save(self, path: Any, *, overwrite: bool = False, pointwise: bool | None = None) -> None:
        """Write a netCDF file, which ArviZ opens and `jsm.load` restores completely."""
        from jsm.storage import files

        files.save(self, path, overwrite, pointwise)

    def marginal_effects(self, interval: float = 0.9) -> "pd.DataFrame":
        """Each variable's effect on the class probabilities, averaged over the fitted rows."""
        from jsm.results import classes

        return classes.compute_marginal_effects(self, interval)

    def volatility(self, interval: float = 0.9) -> "pd.DataFrame":
        """exp(h / 2) at each time: its "mean", "sd", "median", and band from "lower" to "upper"."""
        from jsm.results import series

        return series.summarize_volatility(self, interval)

    def states(self, interval: float = 0.9) -> "pd.DataFrame":
        """Each state at each time, with the statistics of `volatility` as an inner level."""
        from jsm.results import series

        return series.summarize_states(self, interval)

    def shifts(self) -> "pd.DataFrame":
        """Each innovation's posterior mean and weight, the most abrupt first."""
        from jsm.results import series

        return series.summarize_shifts(self)

    def forecast(
        self,
        steps: int | None = None,
        new: Any = None,
        *,
        observed: Any = None,
        quantiles: Sequence[float] = (0.01, 0.05, 0.5, 0.95, 0.99),
        cumulative: bool = False,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """The predictive distribution of a series at each step after its last row.

        Args:
            steps: By default 1, or the length of `new` or `observed`.
            new: The predictors at those steps, as in `predict`.
            observed: The realised values. Adds each step's predictive `log_likelihood`, given
                the fitted rows alone. Any dates in it or in `new` must be the next steps.
            quantiles: Probabilities. A low quantile of returns is minus the value at risk.
            cumulative: Forecast the sum up to each step.
        """
        from jsm.results import forecasts

        return forecasts.summarize_forecast(self, steps, new, observed, quantiles, cumulative, seed)

    def futures(
        self, steps: int | None = None, new: Any = None, *, seed: int = 0
    ) -> dict[str, np.ndarray]:
        """The futures that `forecast` summarises, shaped (future, step), by name."""
        from jsm.results import forecasts

        return forecasts.simulate_futures(self, steps, new, None, False, seed)[0]

    def __repr__(self) -> str:
        return repr(self.summary())


def load(path: Any, *, classes: Iterable[type] = ()) -> Fit:
    """Restore a saved fit. Nothing in the file is run as code.

    Args:
        classes: Any families or priors of your own that the fit uses.
    """
    from jsm.storage import files

    return Fit(**vars(files.load_record(path, classes)))
