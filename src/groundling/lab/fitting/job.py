"""`fit` from end to end: gather text, label it into a run folder, train, and save the probe."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from groundling.engines.base import Engine
from groundling.engines.identity import describe
from groundling.engines.readings import Layer
from groundling.errors import GroundlingError, InputError
from groundling.files.corpus import Article, load_corpus
from groundling.files.runs import (
    MANIFEST,
    Progress,
    Run,
    Workers,
    digest,
    folder_beside,
    open_run,
    read_run,
    require_disk,
)
from groundling.lab.data.pararel import FIT_RELATIONS, FactQuestion, load_questions
from groundling.lab.data.splits import split_of
from groundling.lab.data.wikipedia import load_wikipedia
from groundling.lab.fitting import pace
from groundling.lab.fitting.datasets import labelling
from groundling.lab.fitting.datasets.agreement import load_prompts
from groundling.lab.fitting.datasets.examples import Labelled, read_examples, read_shard
from groundling.lab.fitting.datasets.grounding.sources import grounding_sources, read_replies
from groundling.lab.fitting.datasets.labelling import LabelSource
from groundling.lab.fitting.datasets.others import OTHERS
from groundling.lab.fitting.datasets.overlap import without_bench
from groundling.lab.fitting.datasets.support.sources import support_sources
from groundling.lab.fitting.recipes import (
    Recipe,
    candidates,
    find_recipe,
    grounding_blocks,
    stored_layers,
)
from groundling.lab.fitting.settings import FitSettings, with_defaults
from groundling.lab.fitting.train.grounding import fit_grounding, lacks_memory
from groundling.lab.fitting.train.risk import RiskHeads
from groundling.lab.fitting.train.support import fit_support
from groundling.lab.stats import FEWEST_OF_A_CLASS, has_both
from groundling.probes.features import DOUBTS, Features
from groundling.probes.features.overlap import MEMORY
from groundling.probes.file import save_probe
from groundling.probes.finding import PORTABLE, open_probe, probe_for
from groundling.probes.likeness import sample_states
from groundling.probes.table import AS_OBSERVER, GROUNDING, RISK, WITH_CONTEXT, Probe
from groundling.support.adapter import adapter_for

logger = logging.getLogger(__name__)

_WIKIPEDIA = "Wikipedia"
_TOKENS_PER_EXAMPLE = 24  # generous, for the estimate of disk space


@dataclass(frozen=True)
class _TrainingText:
    """The text to label: articles and questions, or another run's finished examples."""

    name: str
    checksum: str
    articles: list[Article]
    questions: list[FactQuestion]
    borrowed: Run | None = None
    prompts: Sequence[FactQuestion] = ()  # the user's own


def fit_probe(
    load: Callable[[], Engine],
    settings: FitSettings,
    progress: Progress,
    workers: Workers | None = None,
) -> Probe:
    """Fit a probe, save it to `settings.out`, and return it. `load` loads the model."""
    folder = folder_beside(settings.out)
    recipe = find_recipe(settings.recipe, settings.pooling, settings.head)
    settings = with_defaults(settings, recipe)
    earlier = _open_model_probe(settings.risk_from, "--risk-from")
    renewed = _open_model_probe(settings.renew, "--renew")
    text = _gather_text(settings, recipe)
    model = load()
    earlier, renewed = (each and probe_for(model, each) for each in (earlier, renewed))
    choices = candidates(recipe, model, settings.layers)
    layers = _layers_to_store(folder, stored_layers(recipe, model, settings.layers))
    manifest = {
        "model": describe(model),
        "recipe": recipe.name,
        "corpus": text.checksum,
        "tagger": settings.tagger,
        "seed": settings.seed,
        "layers": layers,
    }
    with open_run(folder, "fit", manifest) as run:
        risk = [] if earlier else _risk_sources(model, text, layers, recipe, settings)
        grounding = grounding_sources(
            model, text.articles, text.questions, layers, settings.contexts or 0, settings.seed
        )
        support_count = settings.limit if settings.support else 0
        support = support_sources(model, layers, support_count, settings.seed)
        tokens = sum(each.target for each in [*risk, *grounding, *support]) * _TOKENS_PER_EXAMPLE
        require_disk(folder, tokens * len(layers) * model.width * 2)
        if not workers:
            pace.announce(model, run, [*risk, *grounding[:2], *support], settings.minutes)
        _label(run, risk, [*grounding, *support], recipe, settings, progress, workers)
        probe = earlier or _risk_probe(model, run, risk, text, recipe, choices, settings, progress)
        if renewed:
            probe = _with_other_heads(probe, renewed)
        if settings.contexts:
            probe = _with_grounding(probe, run, grounding, settings.seed, progress)
        if settings.support:
            probe = _with_support(probe, run, support)
        if not workers:  # a cluster's driver never runs the model
            probe = replace(probe, sample=sample_states(model, probe.features.layer))
        save_probe(probe, settings.out)
    return probe


def _open_model_probe(name: str | None, flag: str) -> Probe | None:
    """Open the probe that a flag names, and refuse one that serves any model."""
    probe = open_probe(name) if name else None
    if probe and probe.serves_any_model:
        raise InputError(f"{flag} takes a probe that was fitted for this model, not `{PORTABLE}`.")
    return probe


def _with_other_heads(probe: Probe, old: Probe) -> Probe:
    """Return `probe` with all of `old`'s heads but those for risk without a context.

    `old`'s context head takes its risk head's output as a feature, so that stays, as `MEMORY`.
    """
    renewed = {RISK, AS_OBSERVER} & probe.heads.keys()
    renewed |= {shift for name in renewed for shift in old.shifts(name)}
    kept = {name: head for name, head in old.heads.items() if name not in renewed}
    if WITH_CONTEXT in kept:
        kept.setdefault(MEMORY, old.head)
    open_book = {k: v for k, v in old.validation.get("sets", {}).items() if "open-book" in k}
    validation = old.validation | probe.validation | {"sets": probe.validation["sets"] | open_book}
    training = old.training | probe.training
    heads = {**probe.heads, **kept}
    return replace(old, model=probe.model, heads=heads, training=training, validation=validation)


def _label(
    run: Run,
    risk: list[LabelSource],
    others: Sequence[LabelSource],
    recipe: Recipe,
    settings: FitSettings,
    progress: Progress,
    workers: Workers | None,
) -> None:
    """Label every source into the run, until each has enough or the time is up."""
    contexts, conflicts, harder, *support = others
    deadline = labelling.deadline_after(settings.minutes)
    first = [*risk, contexts, conflicts, *support]
    for source in labelling.label_all(run, first, deadline, progress, workers):
        # Beside questions, the portable head needs no continuations to start from.
        needed = recipe.pooling != DOUBTS or not (settings.questions or settings.prompts)
        if risk and source.name == recipe.source and needed:
            _require_both_classes(run, source, settings)
    if lacks_memory([reply for reply, _ in read_replies(run, conflicts)]):
        logger.info("The model nearly always follows the context, so it gets harder conflicts.")
        list(labelling.label_all(run, [harder], deadline, progress, workers))


def _risk_probe(
    model: Engine,
    run: Run,
    sources: list[LabelSource],
    text: _TrainingText,
    recipe: Recipe,
    choices: list[Features],
    settings: FitSettings,
    progress: Progress,
) -> Probe:
    counts = _counts(sources)
    name = f"{model.name} on {text.name} {recipe.source}"
    asked = "questions" if recipe.mixed else "ParaRel questions"
    others = {"questions": asked, "prompts": "your prompts", "open-book": "open-book cases"}
    name += "".join(f" and {text}" for source, text in others.items() if source in counts)
    labelled, observed = (
        without_bench(
            _read_labelled(run, [each for each in sources if (each.name == OTHERS) == is_foreign]),
            text.name == _WIKIPEDIA,
            bool(text.questions),
        )
        for is_foreign in (False, True)
    )
    if not labelled:
        raise InputError("Nothing is labelled yet. Run the same command again, or raise --minutes.")
    layers, rate = run.settings["layers"], settings.false_alarm_rate
    heads = RiskHeads(model, labelled, layers, recipe, settings.seed, name, rate, observed)
    training: dict[str, Any] = {
        **{key: getattr(settings, key) for key in ("recipe", "tagger", "seed")},
        "corpus": text.name,
        "head": recipe.head,
        "examples": counts,
    }
    return replace(heads.fit(choices, progress, bool(settings.renew)), training=training)


def _with_grounding(
    probe: Probe, run: Run, sources: Sequence[LabelSource], seed: int, progress: Progress
) -> Probe:
    layers = run.settings["layers"]
    answered = [pair for source in sources for pair in read_replies(run, source)]
    blocks = grounding_blocks(probe.model.depth, layers)
    fitted = fit_grounding(answered, layers, blocks, seed, progress)
    if fitted.reason:
        logger.warning("The probe has no grounding head, and scores risk only. %s", fitted.reason)
    training = {**probe.training, "grounding": _counts(sources), "no_grounding": fitted.reason}
    validation = {**probe.validation, "grounding": fitted.figures}
    heads = {name: head for name, head in probe.heads.items() if name != GROUNDING}
    heads |= {GROUNDING: fitted.head} if fitted.head else {}
    probe = replace(probe, heads=heads, training=training, validation=validation)
    return replace(probe, grounding=fitted.default)


def _with_support(probe: Probe, run: Run, sources: Sequence[LabelSource]) -> Probe:
    """Fit the support head on the risk head's block, so that no other block is hooked."""
    layers, block = run.settings["layers"], probe.features.layer
    if block not in layers:
        raise InputError(f"The probe reads block {block}. Add --layers {block}, and a new --out.")
    fitted = fit_support(_read_labelled(run, sources), layers, block, adapter_for().held_out)
    validation = {**probe.validation, "support": fitted.figures}
    probe = replace(probe, validation=validation, joint=fitted.joint, support=None)
    return probe.with_heads(support=fitted.head)


def _read_labelled(run: Run, sources: Sequence[LabelSource]) -> list[Labelled]:
    return [pair for each in sources for shard in each.shards for pair in read_shard(run, shard)]


def _counts(sources: Sequence[LabelSource]) -> dict[str, int]:
    return {source.name: source.count for source in sources if source.count}


def _gather_text(settings: FitSettings, recipe: Recipe) -> _TrainingText:
    if settings.text_from:
        if settings.corpus:
            raise InputError("Give --corpus or --text-from, not both.")
        other = read_run(settings.text_from, "fit")
        if (theirs := other.settings["recipe"]) != recipe.name:
            raise InputError(
                f"{other.folder} was labelled by another recipe. Add --recipe {theirs}."
            )
        return _TrainingText(f"{other.settings['model']['name']}'s", other.checksum, [], [], other)
    articles = load_corpus(settings.corpus) if settings.corpus else load_wikipedia()
    try:
        questions = load_questions(FIT_RELATIONS) if settings.questions else []
    except GroundlingError as error:
        raise GroundlingError(f"{error} Or fit on the corpus alone, with --questions 0.") from None
    name = settings.corpus.resolve().name if settings.corpus else _WIKIPEDIA
    prompts = load_prompts(settings.prompts) if settings.prompts else []
    texts = [*((a.title, a.text) for a in articles), *((p.question, p.answers) for p in prompts)]
    return _TrainingText(name, digest(texts), articles, questions, None, prompts)


def _layers_to_store(folder: Path, needed: list[Layer]) -> list[Layer]:
    """Return the run's own layers if they include those needed, so that it can resume."""
    stored = read_run(folder, "fit").settings["layers"] if (folder / MANIFEST).exists() else []
    return stored if set(needed) <= set(stored) else needed


def _risk_sources(
    model: Engine, text: _TrainingText, layers: list[Layer], recipe: Recipe, settings: FitSettings
) -> list[LabelSource]:
    entities, questions, seed = settings.limit, settings.questions or 0, settings.seed
    smalltalk, cases = recipe.smalltalk and model.tokenizer.is_chat, settings.open_book or 0
    described = settings.descriptions or 0
    if text.borrowed:
        targets = (
            (recipe.source, entities),
            ("questions", questions),
            ("follow-ups", questions),
            ("descriptions", described),
            ("smalltalk", 1 if smalltalk else 0),
            ("open-book", cases),
        )
        return [labelling.borrowed_source(model, text.borrowed, n, layers, t) for n, t in targets]
    articles = labelling.article_source(
        model, text.articles, layers, recipe, settings.tagger, entities, seed
    )
    asked = labelling.question_sources(model, text.questions, layers, recipe, questions, seed)
    own = labelling.own_source(model, text.prompts, layers, seed)
    # The other articles are for `benchmarks/probes.py`.
    subjects = [a for a in text.articles if settings.corpus or split_of(a.title) == "dev"]
    long = labelling.description_source(model, subjects, layers, described, seed)
    observed = round(recipe.others * questions) if recipe.pooling == DOUBTS else 0
    return [
        *([own, *asked, long, articles] if recipe.mixed else [articles, *asked]),
        labelling.others_source(model, layers, observed),
        labelling.smalltalk_source(model, layers, smalltalk),
        labelling.open_book_source(model, text.articles, text.questions, layers, cases, seed),
    ]


def _require_both_classes(run: Run, source: LabelSource, settings: FitSettings) -> None:
    wrong = np.array([e.wrong for shard in source.shards for e in read_examples(run, shard)], bool)
    if not has_both(wrong, FEWEST_OF_A_CLASS):
        advice = "Give a larger corpus, with names and numbers in running text, and a new --out."
        if source.count >= source.target:
            advice = "Raise --limit."
        elif settings.minutes is not None:
            advice = "Run the same command again, or raise --minutes, to label more."
        raise InputError(
            f"Too little labelled text: {(~wrong).sum()} right and {wrong.sum()} wrong "
            f"{source.name}, where at least {FEWEST_OF_A_CLASS} of each are needed. {advice}"
        )
    if source.count < source.target:
        logger.info("Labelled %d of the %d %s asked for.", source.count, source.target, source.name)
