"""Fits for tests that need no sampling: the saved samples, with parts replaced."""

import dataclasses

import jsm
from formats import cases


def load_fit(name, **changes):
    return dataclasses.replace(jsm.load(cases.get_fit_path(name)), **changes)


def replace_draws(fit, draws, **changes):
    return dataclasses.replace(fit, draws=draws, diagnostics=jsm.diagnose(draws), **changes)


def replace_dates(fit, dates):
    data = fit.data.cast()
    data.labels = dataclasses.replace(data.labels, dates=dates)
    return dataclasses.replace(fit, data=data)
