"""Small models with several modes, made of measurements alone."""

import mach3py

SPLITTING = {"value": 2.45e-3, "abs_bounds": [2e-3, 3e-3]}
SPLITTING_PEAK = "-0.5 * ((abs(dm2_32) - 2.5e-3) / 3e-5)^2"


def make_flat(lower, upper, value, **keys):
    return {"value": value, "bounds": [lower, upper], **keys}


def make_config(parameters, sections=None, **terms):
    """Each of `terms` is a log likelihood as text, or the (expression, mean, sigma) of a Gaussian measurement."""
    measurements = {
        name: {"log_likelihood": term}
        if isinstance(term, str)
        else {"of": term[0], "gaussian": {"mean": term[1], "sigma": term[2]}}
        for name, term in terms.items()
    }
    return {"parameters": parameters, "measurements": measurements} | (sections or {})


def make_model(parameters, sections=None, **terms):
    return mach3py.load(make_config(parameters, sections, **terms))


def make_comb_model(sections=None):
    """Ten equal modes of x, 0.02 wide, each with its own value of the nuisance y."""
    return make_model(
        {"x": make_flat(0, 31.4, 1), "y": {"gaussian": {"mean": 0, "sigma": 10}}},
        sections,
        comb=("cos(x)", 0.5, 0.02),
        nuisance=("y - sin(x)", 0, 0.1),
    )


def run_fit(model, directory, **options):
    return mach3py.fit(model, directory, **{"seed": 1, "progress": lambda _: None} | options)
