"""A Bayesian neutrino-oscillation fitter in the style of MaCh3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0.dev0"

if TYPE_CHECKING:
    from mach3py.batch.status import status as status
    from mach3py.batch.submitting import cancel as cancel
    from mach3py.batch.submitting import submit as submit
    from mach3py.config.readers import self_contained as self_contained
    from mach3py.errors import Interrupted as Interrupted
    from mach3py.errors import UserError as UserError
    from mach3py.files import find_file as find_file
    from mach3py.fitting.run import fit as fit
    from mach3py.mach3.convert import convert as convert
    from mach3py.model.event_sample import EventSample as EventSample
    from mach3py.model.model import Model as Model
    from mach3py.model.model import load as load
    from mach3py.oscillation.probabilities import probabilities as probabilities
    from mach3py.plots.gallery import plot as plot
    from mach3py.plots.studies import plot_study as plot_study
    from mach3py.results.chain import Chain as Chain
    from mach3py.results.chain import merge as merge
    from mach3py.results.chain import open_chain as open_chain
    from mach3py.results.diagnostics import diagnose as diagnose
    from mach3py.results.export import export as export
    from mach3py.results.summary import summarize as summarize
    from mach3py.studies.best_fits import optimize as optimize
    from mach3py.studies.comparison import compare as compare
    from mach3py.studies.evidence import evidence as evidence
    from mach3py.studies.hand_over import hand_over as hand_over
    from mach3py.studies.predictive import predict as predict
    from mach3py.studies.profiles import profile as profile
    from mach3py.studies.projections import project as project
    from mach3py.studies.rates import rates as rates
    from mach3py.studies.savage_dickey import savage_dickey as savage_dickey
    from mach3py.studies.scans import scan as scan
    from mach3py.studies.toys import toys as toys
    from mach3py.studies.variations import vary as vary
    from mach3py.workflows.report import report as report

# Imported on first use, so that `mach3py --help` does not wait for numba.
_HOMES = {
    "Chain": "results.chain",
    "EventSample": "model.event_sample",
    "Interrupted": "errors",
    "Model": "model.model",
    "UserError": "errors",
    "cancel": "batch.submitting",
    "compare": "studies.comparison",
    "convert": "mach3.convert",
    "diagnose": "results.diagnostics",
    "evidence": "studies.evidence",
    "export": "results.export",
    "find_file": "files",
    "fit": "fitting.run",
    "hand_over": "studies.hand_over",
    "load": "model.model",
    "merge": "results.chain",
    "open_chain": "results.chain",
    "optimize": "studies.best_fits",
    "plot": "plots.gallery",
    "plot_study": "plots.studies",
    "predict": "studies.predictive",
    "probabilities": "oscillation.probabilities",
    "profile": "studies.profiles",
    "project": "studies.projections",
    "rates": "studies.rates",
    "report": "workflows.report",
    "savage_dickey": "studies.savage_dickey",
    "scan": "studies.scans",
    "self_contained": "config.readers",
    "status": "batch.status",
    "submit": "batch.submitting",
    "summarize": "results.summary",
    "toys": "studies.toys",
    "vary": "studies.variations",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mach3py' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"mach3py.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return list(_HOMES)
