"""Tables, formulas and configs. These modules import pandas, so `jsm` loads them on first use."""
