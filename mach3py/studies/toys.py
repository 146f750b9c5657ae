"""Studies of toy experiments: ensembles of best fits, Feldman-Cousins intervals, and coverage."""

from collections.abc import Sequence
from pathlib import Path

from mach3py.config.fake_data import generating_config
from mach3py.errors import UserError
from mach3py.fitting.beginning import reproducibly
from mach3py.fitting.progress import Report
from mach3py.model.model import Model
from mach3py.parameters.tracker import Values
from mach3py.results.levels import Level, probability_of
from mach3py.studies import coverage as of_coverage
from mach3py.studies import feldman_cousins as of_intervals
from mach3py.studies.ensembles import Ensemble, ensemble
from mach3py.studies.landscape import Landscape
from mach3py.studies.pieces import Part, Pieces
from mach3py.studies.quantities import Axes, given_axes, main_names
from mach3py.studies.ranges import profile_axes
from mach3py.studies.survey import require_minimum, survey
from mach3py.studies.threads import Threads, at_least
from mach3py.studies.toy_maker import truths_at

Result = Ensemble | of_intervals.FeldmanCousins | of_coverage.Coverage
LEVELS = "1sigma", "90%", "2sigma"


def toys(
    model: Model, output: str | Path | None = None, *,
    count: int = 1000, seed: int = 1, at: Values = None, throw: str = "nuisances",
    source: Model | str | Path | None = None, only: Sequence[str] | None = None,
    feldman_cousins: Axes | None = None, points: int = 17, by_ordering: bool = True,
    coverage: str | Sequence[str] | None = None, levels: Sequence[Level] | None = None,
    starts: int | None = None, part: Part | None = None, unblind: bool = False, progress: Report | None = None,
) -> Result | None:  # fmt: skip
    """Make `count` toy experiments and fit each; see docs/checks.md.

    They are made at `at`, a tune or values by name, from the model or from `source`. `throw` says which of the other
    parameters are drawn from their priors: "nuisances" (those whose prior is not flat), "none" or "all".

    By default each toy gets a best fit, and the parameters in `only` are reported. With `feldman_cousins`, a name or
    {name: values}, toys are made at each value, and in each ordering unless `by_ordering` is off. With `coverage`,
    each toy is sampled, and the credible intervals of these quantities are checked.

    Toys are kept in the folder `output`, and a second call reuses them, even for a larger `count`. With `part=(k, n)`
    only the k-th of n shares is made, and None is returned; a call without it gathers them, and writes toys.json.
    """
    at_least(1, count=count)
    at_least(0, seed=seed)
    at_least(2, points=points)
    _check_options(model, at, throw, source, feldman_cousins, coverage)
    threads, probabilities, tracker = (
        Threads(model, progress),
        [*map(probability_of, levels or LEVELS)],
        model.parameters,
    )
    settings = {"model": model.identity.model, "seed": seed, "throw": throw, "starts": starts}
    result: Result | None
    with reproducibly():
        if feldman_cousins:
            if len(given := given_axes(tracker, feldman_cousins, unblind)) > 1:
                raise UserError("Feldman-Cousins intervals are for one quantity; name one")
            landscape, minima = survey(Landscape(model, list(given), starts), threads)
            require_minimum(minima)
            ((name, values),) = profile_axes(given, points, landscape, minima, threads).items()
            cases = (by_ordering and landscape.orderings(unblind)) or {"all": list(range(len(minima)))}
            pieces = Pieces(output, part, "toys", settings | {"grid": {name: values}, "orderings": list(cases)})
            result = of_intervals.feldman_cousins(
                landscape, minima, values, cases, throw, count, seed, probabilities, pieces, threads
            )
        else:
            source = source if source is None or isinstance(source, Model) else Model(generating_config(source))
            landscape, truths = Landscape(model, (), starts), truths_at(source or model, at, throw)
            settings |= {"at": at, "source": source and source.identity.model}
            if coverage:
                names = list(given_axes(tracker, coverage, unblind))
                sampler = model.config.sampler.model_dump(include={"method", "chains", "warmup", "thin", "jumps"})
                settings |= {"coverage": names, "levels": probabilities, "sampler": sampler}
                pieces = Pieces(output, part, "toys", settings)
                result = of_coverage.coverage(
                    landscape, source, truths, count, seed, names, probabilities, pieces, threads
                )
            else:
                names, pieces = main_names(tracker, only, unblind), Pieces(output, part, "toys", settings)
                result = ensemble(landscape, source, truths, count, seed, names, pieces, threads, unblind)
    if result:
        pieces.finish(result)
    return result


def _check_options(model: Model, at: Values, throw: str, source: object, intervals: object, coverage: object) -> None:
    if model.config.unbinned:
        raise UserError("toys are made of binned samples, and this model has unbinned data; bin them, or use `predict`")
    if intervals and (coverage or at or source or throw == "all"):
        raise UserError(
            "Feldman-Cousins toys are made from this model, at the best fit for each value; "
            "leave out coverage, another source, a point to make them at, and throwing all"
        )
