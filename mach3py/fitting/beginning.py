"""Begins a run, with all that is worked out once for its chains, or checks that a folder holds this run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from mach3py.chains.chain_file import holds_fit, read_chain_file
from mach3py.chains.records import Record
from mach3py.chains.stored import LOG_WEIGHT
from mach3py.config.expressions import Node
from mach3py.config.spec import SamplerSpec
from mach3py.errors import UserError, located
from mach3py.fitting.cores import usable_cores
from mach3py.fitting.mode_record import build_mode_record
from mach3py.fitting.preparation_checkpoint import PreparationCheckpoint
from mach3py.fitting.progress import ProgressMonitor, Report
from mach3py.fitting.rounding import differs_by_rounding, make_probe
from mach3py.fitting.run_folder import RunFolder
from mach3py.fitting.settings import check_same_run, make_header, sampler_settings
from mach3py.fitting.tails import Tails, bias_of
from mach3py.inference.mode_search.catalogue import ModeCatalogue, build_catalogue
from mach3py.inference.mode_search.sampling_plan import approximate_nearest_modes, build_proposal, build_survey
from mach3py.inference.mode_search.search_density import SearchDensity, SearchMonitor
from mach3py.model.coordinates import Coordinates
from mach3py.model.curvature import straightening
from mach3py.model.derived_mirrors import select_further_mirrors
from mach3py.model.model import Model
from mach3py.model.search_space import build_search_space
from mach3py.model.target import ModelTarget, make_target, with_guide
from mach3py.samplers.mixture_proposal import NO_PROPOSAL, MixtureProposal
from mach3py.samplers.target import Mirror


@contextmanager
def reproducibly() -> Iterator[None]:
    """Hold BLAS to one thread: its sums depend on how many it has."""
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which must be loaded to be limited)

    with threadpool_limits(1):
        yield


def shared_by_chains(
    model: Model, spec: SamplerSpec, header: Record, checkpoint: PreparationCheckpoint | None = None
) -> Record:
    """The header, with what is done once before the chains. They read it from there, in whichever process they run."""
    tails = Tails(model, header["sampler"]) if spec.tail or spec.both_orderings else None
    plain = Coordinates.plain(len(model.sampled))  # hand-set step scales are in physical units
    coordinates = plain if spec.step_scales else straightening(model)
    header = header | {"coordinates": coordinates._asdict(), "mirrors": []}
    cores = spec.cores or usable_cores()
    target = target_of(model, header, cores)
    if spec.jumps == "none":
        survey = approximate_nearest_modes(target, checkpoint)
    else:
        header["mirrors"] = select_further_mirrors(model, coordinates, target.mirrors)
        target = replace(target, mirrors=[*target.mirrors, *header["mirrors"]])
        catalogue = _search_modes(model, header, target, checkpoint)
        proposal = build_proposal(catalogue) if spec.jumps == "modes" else NO_PROPOSAL
        if spec.step_scales:
            proposal = proposal._replace(is_exclusive=0)
        survey = build_survey(catalogue, proposal.exclusive_coordinates)
        header["modes"] = build_mode_record(model, coordinates, catalogue)
        header["proposal"] = proposal._asdict()
    header["probe"] = make_probe(target, survey)
    if tails:
        settings = sampler_settings(spec, model)
        under = partial(_target_under, model=model, header=header, threads=cores)
        header["bias"], survey = tails.learn(under, coordinates, survey, settings, header["seed"], checkpoint)
        header["statistics"] = [*header["statistics"], LOG_WEIGHT]
    return header | {"survey": survey._asdict()}


def _search_modes(model: Model, header: Record, target: ModelTarget, monitor: SearchMonitor | None) -> ModeCatalogue:
    space = build_search_space(model, Coordinates(**header["coordinates"]))
    catalogue = build_catalogue(SearchDensity(target, monitor), space, np.random.default_rng(header["seed"]))
    if not catalogue.mixtures:
        raise UserError("the posterior is 0 at the start and at every point tried; change the parameters' `value`")
    return catalogue


def target_of(model: Model, header: Record, threads: int = 1) -> ModelTarget:
    """What a run's chains sample, with memory of its own."""
    return _target_under(bias_of(model, header), model, header, threads)


def _target_under(bias: Node | None, model: Model, header: Record, threads: int) -> ModelTarget:
    model, coordinates = model.with_log_density(bias) if bias else model, Coordinates(**header["coordinates"])
    target = with_guide(make_target(model, coordinates), model, coordinates)
    for evaluator in target.evaluators:
        evaluator.workspace.use_threads(threads)
    if header["sampler"]["jumps"] == "none":
        return target.without_mirrors()
    mirrors = [*target.mirrors, *(Mirror(*mirror) for mirror in header["mirrors"])]
    return replace(target, mirrors=mirrors, proposal=MixtureProposal(**header.get("proposal", NO_PROPOSAL._asdict())))


def check_run(model: Model, spec: SamplerSpec, folder: RunFolder, header: Record) -> None:
    """Refuse to go on with a run that began with another model or other settings."""
    new = make_header(model, spec, sampler_settings(spec, model))
    if new["model"] != header["model"] and differs_by_rounding(model, header, new):
        new["model"] = header["model"]
    with located(folder.path):
        check_same_run(header, new, spec)


def begin_run(model: Model, spec: SamplerSpec, folder: RunFolder, report: Report) -> Record | None:
    """Begin the run in a locked folder, or check that it is this one. Returns its header; None if nothing is left."""
    if folder.file.exists() and not holds_fit(folder.file):
        raise UserError(f"{folder.file} was not made by `fit`; choose another folder")
    finished = read_chain_file(folder.file) if folder.file.exists() and not folder.segments.exist() else None
    if not finished and not folder.segments.exist():
        header = make_header(model, spec, sampler_settings(spec, model))
        checkpoint = PreparationCheckpoint(
            folder.preparation, header, spec.seed is None, spec.checkpoint_seconds, report
        )
        with checkpoint.save_on_interruption():
            header = shared_by_chains(model, spec, header | {"seed": checkpoint.seed}, checkpoint)
        folder.segments.create(header, model.data)
    folder.preparation.unlink(missing_ok=True)
    old = finished.header if finished else folder.segments.header()[0]
    check_run(model, spec, folder, old)
    if finished:
        if finished.shape[1] >= (spec.draws or math.inf) or old["convergence"]["ess"] >= (spec.target_ess or math.inf):
            return None
        folder.reopen(finished)
    if "modes" not in old and old["sampler"]["jumps"] != "none":
        _add_mode_record(model, folder, report)
    return old


def _add_mode_record(model: Model, folder: RunFolder, report: Report) -> None:
    """Give a run that was stored without a catalogue one for its verdict. Its chains keep the moves that they had."""
    header = folder.segments.header()[0]
    coordinates = Coordinates(**header["coordinates"])
    catalogue = _search_modes(model, header, make_target(model, coordinates), ProgressMonitor(report))
    folder.segments.replace_header(header | {"modes": build_mode_record(model, coordinates, catalogue)})
