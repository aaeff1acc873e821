"""The priors that involve no family, and so can be defaults of one. `jsm.priors` exports them."""
