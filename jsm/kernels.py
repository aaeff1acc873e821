"""Pure conditional draws and variates for one chain. They follow their inputs' dtype."""

import jsm_kernels
from jsm.common.jax_config import use_default_semantics
from jsm_kernels import *  # noqa: F403
from jsm_kernels import __all__ as __all__

globals().update(
    {
        name: use_default_semantics()(kernel)
        for name in __all__
        if not isinstance(kernel := getattr(jsm_kernels, name), type)
    }
)
