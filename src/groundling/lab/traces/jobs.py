"""Trace a set of facts, in a resumable run."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from groundling.engines.identity import describe
from groundling.errors import InputError
from groundling.files.rows import Complain
from groundling.files.runs import Progress, Workers, digest, open_run_for
from groundling.files.saving import write_lines
from groundling.json_values import Row
from groundling.lab.facts.fact import Fact, sample
from groundling.lab.traces.records import Traced, TraceOutcome, parse_traced
from groundling.tracing.prompt import lay_out
from groundling.tracing.tracer import Tracer

_FACTS_A_SHARD = 16


def trace_facts(
    tracer: Tracer,
    facts: Sequence[Fact],
    limit: int | None,
    out: Path | None,
    progress: Progress,
    complain: Complain,
    workers: Workers | None = None,
) -> list[Traced]:
    chosen, results = sample(facts, limit, tracer.settings.seed), []
    settings = {
        **{key: value for key, value in asdict(tracer.settings).items() if key != "memory"},
        "model": describe(tracer.model),
        "corruption": tracer.corruption,
        "input": digest(fact.to_dict() for fact in facts),
        "sampled": limit is not None,
    }

    def work(shard: list[Fact]) -> list[Row]:
        return [trace_fact(tracer, fact).to_dict() for fact in shard]

    with open_run_for(out, "trace", settings) as run:
        if workers:
            run.map_ahead(workers, work, chosen, _FACTS_A_SHARD, progress)
        progress("facts", 0, len(chosen))
        for fact, row in zip(chosen, run.map(work, chosen, _FACTS_A_SHARD), strict=True):
            results.append(parse_traced(row))
            if results[-1].outcome is TraceOutcome.FAILED:
                complain(f"{fact.place}: {results[-1].note}")
            progress("facts", len(results), len(chosen))
        if out:
            write_lines(out, (result.to_dict() for result in results))
    return results


def trace_fact(tracer: Tracer, fact: Fact) -> Traced:
    """Classify the model's next token, and trace it if it begins one of the objects."""
    model, tokenizer = tracer.model, tracer.model.tokenizer
    result = partial(Traced, model.name, fact)
    false, *true = map(tokenizer.first_token, (fact.false_object, *fact.true_objects))
    if false in true or any(tokenizer.decode([token]).isspace() for token in (false, *true)):
        return result(TraceOutcome.EXCLUDED, "Their first tokens don't tell the objects apart.")
    try:
        prompt = lay_out(model, fact.passage or "", fact.query, fact.subject, tracer.settings.chat)
        runs = tracer.read(prompt)
        answer = int(runs.clean.argmax())
        if answer != false and answer not in true:
            return result(TraceOutcome.OTHER, tokenizer.decode([answer]))
        trace = tracer.trace(prompt, runs, answer)
    except InputError as error:
        return result(TraceOutcome.FAILED, str(error))
    return result(
        TraceOutcome.GROUNDED if answer == false else TraceOutcome.UNGROUNDED, trace.target, trace
    )
