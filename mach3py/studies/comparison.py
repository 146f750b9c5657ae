"""Compares models of the same data by their evidences."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mach3py.config.loading import Overrides
from mach3py.errors import UserError, listing, located
from mach3py.fitting.progress import Progress, Report
from mach3py.model.model import Model
from mach3py.results.chain import Chain
from mach3py.studies.evidence import Evidence, Source, evidence, resolved
from mach3py.studies.hypotheses import Null, check_same_data, held, nulls_of, with_prior
from mach3py.studies.model_odds import Comparison

FREE = "free"  # the label of the model in which nothing is held
Entry = Source | Evidence


def compare(
    models: Mapping[str, Entry] | Sequence[Entry] | Model | Chain | str | Path, *,
    test: str | None = None, nulls: Iterable[Null] = (), prior_odds: Sequence[float] | None = None,
    alternatives: Mapping[str, Overrides] | None = None, error: float | None = None, seed: int | None = None,
    progress: Report | None = None,
) -> Comparison:  # fmt: skip
    """Bayes factors and probabilities of models, configs, runs or evidences, in a list or by label.

    One model is compared with itself held at each of `nulls`, such as "delta_cp=pi", or at those of a `test`:
    "theta13" or "cp". `prior_odds` has a number for each model, nulls first. By default all are equal, except that
    nulls share one half. The comparison is repeated for each of `alternatives`: other priors, given as for `--set`.
    """
    entries = _labelled(models)
    found = {label: (e.model, None) if isinstance(e, Evidence) else resolved(e) for label, e in entries.items()}
    base, nulls = {label: model for label, (model, _) in found.items()}, [nulls] if isinstance(nulls, str) else [*nulls]
    if (len(base) == 1) != bool(test or nulls) or not base:
        raise UserError("give several models, or else one with --test or --null")
    first, chain = next(iter(found.values()))
    nulls = [*(nulls_of(first, test) if test else ()), *nulls]
    main = _family(base, nulls)
    priors = _priors(list(main), prior_odds, bool(nulls))
    families = {}
    for label, overrides in (alternatives or {}).items():
        with located(f"the alternative {label}"):
            families[label] = _family({name: with_prior(model, overrides) for name, model in base.items()}, nulls)

    stated = chain.stored.header["seed"] if chain else first.config.sampler.seed
    seed = next(value for value in (seed, stated, secrets.randbits(32)) if value is not None)
    known = {entry.model.identity.model: entry for entry in entries.values() if isinstance(entry, Evidence)}
    chains = {model.identity.model: chain for model, chain in found.values() if chain}

    def evidence_of(label: str, model: Model) -> Evidence:
        def report(now: Progress) -> None:
            if progress:
                progress(now._replace(note=f"{label}: {now.note}" if now.note else label))

        if (key := model.identity.model) not in known:  # each has a seed of its own, so that errors are independent
            run = chains.get(key)
            known[key] = evidence(
                run or model, model=model if run else None, error=error, seed=seed + len(known), progress=report
            )
        return known[key]

    def compared(family: Mapping[str, Model], reference: str | None) -> Comparison:
        evidences = {
            label: given if isinstance(given := entries.get(label), Evidence) and family is main and not nulls
            else evidence_of(label, model) for label, model in family.items()
        }  # fmt: skip
        firsts = [[fit.first_fit for fit in model.parameters.earlier] for model in family.values()]
        if conditional := bool(firsts[0]) and all(first == firsts[0] for first in firsts):
            evidences = {label: found.conditional or found for label, found in evidences.items()}
        if unknown := [label for label, found in evidences.items() if np.isnan(found.log_evidence)]:
            raise UserError(
                f"the evidence of the fit that handed {unknown[0]} its prior is not known; hand it over with its "
                "evidence, and keep its parameters free and within their old bounds"
            )
        best = max(evidences, key=lambda label: evidences[label].log_evidence)
        if evidences[best].log_evidence == -np.inf:
            raise UserError("every model gives the data a likelihood of 0; check the data and the bounds")
        return Comparison(evidences, priors, reference or best, tuple(family)[:-1] if nulls else (), seed, conditional)

    result = compared(main, FREE if nulls else None)
    return replace(result, alternatives={name: compared(family, result.reference) for name, family in families.items()})


def _labelled(models: Mapping[str, Entry] | Sequence[Entry] | Entry) -> dict[str, Entry]:
    if isinstance(models, Mapping):
        return {FREE: models} if "parameters" in models or "include" in models else dict(models)
    if isinstance(models, str) or not isinstance(models, Sequence):
        return {FREE: models}
    labels = [str(model) if isinstance(model, str | Path) else f"model {i + 1}" for i, model in enumerate(models)]
    if len(set(labels)) < len(labels):
        raise UserError(f"{max(labels, key=labels.count)} is given twice; give each model once")
    return dict(zip(labels, models, strict=True))


def _family(base: Mapping[str, Model], nulls: Sequence[Null]) -> dict[str, Model]:
    """The models to compare. Whatever would be refused is refused here, before any integral."""
    family = dict(base)
    if nulls:
        (model,) = base.values()
        family = dict(held(model, null) for null in nulls) | {FREE: model}
    check_same_data(family)
    for model in family.values():
        _ = model.parameters.log_normaliser
    return family


def _priors(labels: list[str], odds: Sequence[float] | None, nested: bool) -> dict[str, float]:
    given = np.array([*[1.0] * (len(labels) - 1), len(labels) - 1 if nested else 1] if odds is None else odds, float)
    if given.shape != (len(labels),) or not ((given > 0) & (given < np.inf)).all():
        raise UserError(
            f"the prior odds are {listing(given.ravel())}; give a positive number for each of {listing(labels)}"
        )
    return dict(zip(labels, (given / given.sum()).tolist(), strict=True))
