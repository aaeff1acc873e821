import dataclasses

import jax
import numpy as np

import jsm
import references
from variants import DTYPES, alternating

CASES = ["vaso_probit", "vaso_robit4", "pima_logit", "housing_ordinal_probit"]
DRAWS = {"vaso": 7000, "pima": 3000, "housing": 2400, "nethvote": 8000}


@alternating(4, name=[*CASES, "nethvote_multinomial"], moves=["auto", "conditional"], dtype=DTYPES)
def test_references_match(name, moves, dtype):
    case, data = references.load(name)
    model, draws = references.categorical_model_of(case), DRAWS[name.partition("_")[0]]
    draws = min(draws, 3000) if moves == "auto" and "vaso" not in name else draws
    if dtype == np.float32:  # sets up in float32 too
        found = jsm.sample(jax.random.key(0), model, data, draws=draws, moves=moves)
    else:
        fit = jsm.fit(model, data, draws=draws, moves=moves)
        assert fit.run.acceptance > 0.5 if moves == "auto" else fit.run.marginal_moves == 0
        assert fit.notes == []
        found = fit.draws
        if name == "vaso_robit4":
            assert list(fit.outliers().index[:2]) == [4, 18]
    assert all(values.dtype == dtype for values in found.values())
    references.assert_matches(case, found)


def test_holmes_and_held_agree_with_polya_gamma():
    case, data = references.load("pima_logit")
    model = dataclasses.replace(references.categorical_model_of(case), scheme="holmes_held")
    references.assert_matches(case, jsm.fit(model, data, draws=8000, moves="conditional").draws)
