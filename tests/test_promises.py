"""What later releases must keep: the public names, and files stored by this one.

Add to these lists and to `stored/`. Never change what is there.
"""

import inspect
import shutil
from dataclasses import fields

import httpx2
import pyarrow.parquet as pq
import pytest
import tiny
import torch
import typer
from benches import detectors, labelled_file, text_of
from helpers import STORED, read_rows, write_rows
from serving import serving

import groundling
from groundling import Answer, Monitor, lab
from groundling.cli import app
from groundling.engines.hf.engine import TransformersEngine as TransformersModel
from groundling.files.records import read_records
from groundling.files.runs import read_run
from groundling.lab.benches.cache import Cache
from groundling.lab.benches.detectors.scoring import score_texts
from groundling.lab.benches.harness import DetectorOptions as Options
from groundling.lab.benches.harness import Harness as Workshop
from groundling.lab.facts.fact import load_facts
from groundling.lab.fitting.datasets.examples import read_shard
from groundling.probes.file import load_probe

FIELDS = {
    "Answer": "id text risk flagged model observer calibration sentences tokens reasoning actions",
    "Sentence": "text start end risk flagged grounding evidence",
    "Token": "text start end risk grounding",
    "Evidence": "document start end",
    "Reasoning": "text",
    "Action": "guard outcome sentence text risk tries documents",
    "Guard": "kind candidates search searches strength notice",
}
ARGUMENTS = {
    "__init__": "model tokenizer probe threshold grounding",
    "load": "model probe threshold device dtype grounding",
    "ask": "prompt context system max_new_tokens sampling evidence guard",
    "stream": "prompt context system max_new_tokens sampling evidence guard",
    "check": "prompt text context system writer evidence",
    "watch": "context",
}
FLAGS = {
    "ask": "context system model probe device dtype max-new-tokens temperature top-k top-p "
    "repetition-penalty seed threshold fail-above json out grounding evidence guard documents "
    "searches candidates strength notice",
    "check": "model probe writer device dtype limit threshold fail-above json out grounding "
    "evidence detector samples seed base-url concurrency html ray",
    "serve": "model probe name documents grounding threshold device dtype host port api-key "
    "no-auth allow-host allow-origin slots queue max-new-tokens max-prompt-tokens max-choices "
    "max-body-bytes",
    "bench": "detector model probe split limit subset samples protocol writer base-url concurrency "
    "seed device dtype out scores plot json ray",
    "calibrate": "out probe false-alarm-rate json",
    "fit": "out corpus text-from recipe limit questions minutes tagger seed pooling layers head "
    "false-alarm-rate device dtype json contexts risk-from open-book ray",
    "quiz": "model mode prompts prefill thinking max-new-tokens limit seed device dtype out "
    "base-url concurrency replies json csv plot ray",
    "facts counterfactuals": "out model count pick keep-unknown limit seed device dtype json",
    "facts passages": "out model critic base-url critic-url concurrency max-new-tokens limit seed "
    "device dtype json style",
    "facts multihop": "out facts count limit seed json",
    "trace": "context query subject target lead mask patch stride corruption corrupt-token noise "
    "draws chat model memory limit seed device dtype plot out json ray",
    "detector fit": "out features grid seed json",
    "detector predict": "out json",
    "label export": "out limit seed log model attentions device dtype",
    "label import": "json out",
}
ROUTES = "chat/completions completions check trace models"
BODIES = {
    "Options": "context evidence threshold guard",
    "GuardOptions": "kind candidates searches strength notice",
    "Chat": "messages model groundling max_tokens max_completion_tokens n stop seed temperature "
    "top_p top_k repetition_penalty presence_penalty frequency_penalty logit_bias logprobs "
    "top_logprobs stream stream_options user",
    "Completion": "prompt logprobs groundling",
    "Check": "prompt answer system context id writer model evidence threshold",
    "Tracing": "query subject context target lead chat as_prompt model",
}
METRICS = (
    "requests_total prompt_tokens_total completion_tokens_total answers_total guard_actions_total "
    "request_seconds answer_risk running waiting"
)


READ_TABLES = (
    "check, bench, fit, quiz, trace, calibrate, facts counterfactuals, facts passages, "
    "facts multihop, label export, label import"
)
FLAGS |= {name: f"{FLAGS[name]} column" for name in READ_TABLES.split(", ")}


def test_public_names():
    errors = ["GroundlingError", "InputError", "ModelError", "ProbeError"]
    assert {"Monitor", *FIELDS, *errors} <= set(groundling.__all__)
    for name, expected in FIELDS.items():
        assert set(expected.split()) <= {field.name for field in fields(getattr(groundling, name))}
    for name, expected in ARGUMENTS.items():
        assert set(expected.split()) <= set(inspect.signature(getattr(Monitor, name)).parameters)


@pytest.mark.parametrize("name", FLAGS)
def test_flags(name):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    found = {flag for parameter in command.params for flag in parameter.opts}
    assert {f"--{flag}" for flag in FLAGS[name].split()} <= found


def test_routes_and_their_fields(monitor):
    with serving(monitor) as address, httpx2.Client(base_url=address) as web:
        described, metrics = web.get("/openapi.json").json(), web.get("/metrics").text
        (card,) = web.get("/v1/models").json()["data"]
    routes = {"/health", "/metrics", *(f"/v1/{route}" for route in ROUTES.split())}
    assert routes <= set(described["paths"])
    for name, expected in BODIES.items():
        assert set(expected.split()) <= set(described["components"]["schemas"][name]["properties"])
    assert {"thresholds", "guards", "limits"} <= set(card["groundling"])
    assert all(f"# TYPE groundling_{name} " in metrics for name in METRICS.split())


def with_stored_probe(version):
    probe = STORED / f"probe-{version}.safetensors"
    return Monitor(tiny.model(), tiny.tokenizer(), probe=probe, verifier="none")


def test_a_version_1_probe_opens_and_gives_the_same_risk():
    probe = load_probe(STORED / "probe-1.safetensors")
    assert (probe.model.architecture, probe.features.pooling) == ("llama", "claims")
    features = torch.linspace(-0.1, 0.1, probe.features.size(probe.model.width))
    assert probe.calibration.risk(float(probe.head(features))) == pytest.approx(0.0231, abs=1e-4)
    assert probe.validation["sets"]


def test_a_version_2_probe_opens_and_gives_the_same_grounding():
    monitor = with_stored_probe(2)
    answer = monitor.check("Where is the firm?", " In Porto.", context="The firm is in Porto.")
    assert answer.sentences[0].grounding == pytest.approx(0.5603, abs=1e-3)


def test_a_version_3_probe_opens_and_each_head_gives_the_same_risk():
    monitor = with_stored_probe(3)
    risks = [
        monitor.check("Where is the firm?", " It is in Porto.", **options).risk
        for options in ({}, {"context": "The firm is in Porto."}, {"writer": "another/model"})
    ]
    assert risks == pytest.approx([0.5837, 0.586, 0.4699], abs=1e-3)


def test_version_1_traces_and_a_detector_open(cli):
    traces = STORED / "traces-1.jsonl"
    (summary,) = cli("trace", traces, "--json").rows
    assert {"model", "corruption", "answers", "undefined", "effects"} <= set(summary)
    assert summary["effects"]["mlp-subj-last"]["ungrounded"]["mean"] == pytest.approx(
        0.6478, abs=1e-3
    )
    rows = cli("detector", "predict", STORED / "detector-1.json", traces, "--json").rows
    assert [row["grounded"] for row in rows] == [False, True]


def test_a_version_1_fit_run_opens():
    run = read_run(STORED / "fit-1", "fit")
    labelled = read_shard(run, "continuations-00000")
    assert [example.wrong for example, _ in labelled] == [True, False]
    for example, readings in labelled:
        assert readings.states.shape == (len(example.pieces) + 1, len(run.settings["layers"]), 32)


def test_a_version_1_check_run_opens():
    scored, failed = read_run(STORED / "check-1", "check").read("rows-0000000")
    assert Answer.from_dict(scored).text == " It is on the Tagus."
    assert failed["line"] == 2


def test_version_1_results_open(cli, tmp_path):
    done = cli("label", "export", STORED / "scored-1.jsonl", "--out", tmp_path / "sheet.csv")
    assert done.status == 0 and "In Porto." in (tmp_path / "sheet.csv").read_text("utf-8")
    scored, failed = (record.fields for record in read_records(STORED / "scored-1.parquet", []))
    assert Answer.from_dict(scored) == Answer.from_dict(read_rows(STORED / "scored-1.jsonl")[0])
    assert (scored["extra"], failed["line"]) == ('{"team": "sales"}', 2)


def test_the_fields_of_results(cli, on_tiny, tmp_path):
    rows = [{"prompt": "Hi", "answer": "So.", "team": "a"}, {"prompt": "Hi", "team": "b"}]
    command = "check", write_rows(tmp_path / "log.jsonl", rows), *on_tiny, "--json", "--out"
    found = cli(*command, tmp_path / "a.parquet").rows
    for row, stored in zip(found, read_rows(STORED / "scored-1.jsonl"), strict=True):
        assert stored.keys() <= row.keys()
    ours = pq.read_schema(tmp_path / "a.parquet")
    assert all(ours.field(f.name) == f for f in pq.read_schema(STORED / "scored-1.parquet"))
    cli(*command, tmp_path / "a.csv")
    header = (tmp_path / "a.csv").read_text("utf-8-sig").splitlines()[0].split(",")
    names = "id prompt answer risk flagged riskiest_sentence lowest_grounding error team"
    assert set(names.split()) <= set(header)


def test_a_version_1_fact_set_opens_whole():
    path = STORED / "facts-1.jsonl"
    for fact, row in zip(load_facts(path, pytest.fail), read_rows(path), strict=True):
        assert row.keys() <= fact.to_dict().keys()
        assert (fact.id, fact.passage) == (row["id"], row["passage"])


def test_version_1_replies_give_the_same_report(cli):
    options, rank = cli("quiz", "--replies", STORED / "replies-1.jsonl", "--json").rows[0][
        "results"
    ]
    names = "model facts mode variant records excluded score grounded factual other known_only "
    assert {*names.split(), "by_relation", "by_plausibility", "top_3"} <= set(rank)
    assert {"unparsed", "chose_a", "grounded_in"} <= set(options)
    assert (options["grounded"]["share"], rank["score"]["share"]) == (0.5, 1)


def test_a_version_1_rating_sheet_opens(cli):
    stages = cli("label", "import", STORED / "sheet-1.csv", "--json").rows[0]["stages"]
    assert [stage["share"] for stage in stages.values()] == [1, 1]


def test_a_version_1_label_sheet_opens(cli, tmp_path):
    out = tmp_path / "labelled.jsonl"
    (summary,) = cli("label", "import", STORED / "labels-1.csv", "--out", out, "--json").rows
    assert {"labels", "raters", "agreement", "unrated", "bad_rows"} <= set(summary)
    quoted = [row["answer"][row["spans"][0]["start"] :] for row in read_rows(out)]
    assert quoted == ["Porto.", "It is in Porto."]


def test_a_version_1_bench_run_is_used_again(tmp_path):
    folder = shutil.copytree(STORED / "bench-1", tmp_path / "run")
    model, cache = (
        TransformersModel(tiny.model(), tiny.tokenizer()),
        Cache(read_run(folder, "bench")),
    )
    shop = Workshop(model, cache, Options(samples=1), print, keeps_passes=True)
    model.module.forward = lambda *_, **__: pytest.fail("the model ran")
    text = text_of(shop, " It is long. It is in Porto.")
    (scored,) = score_texts(shop, [text], detectors(shop, "rauq", "selfcheck-ngram"))
    found = [outcome.values[0] for outcome in scored.outcomes.values()]
    assert found == pytest.approx([8.9932, 3.4657], abs=1e-3)


def test_the_fields_of_a_bench_report(cli, on_tiny, tmp_path):
    scores = tmp_path / "scores.jsonl"
    (report,) = cli(
        "bench", labelled_file(tmp_path, 6), *on_tiny, "--json", "--scores", scores
    ).rows
    result = report["results"][0]
    for found, names in [
        (report, "format version model protocol samples seed seconds_a_token sets detectors"),
        (result, "scope set part level scored_by examples groups wrong base_rate problem"),
        (
            result["detectors"]["probe"],
            "auroc pr_auc pearson calibration_error recall_at_10 best_f1",
        ),
        (
            result["detectors"]["probe"],
            "scored unscored coverage reliability seconds cost difference",
        ),
        (
            read_rows(scores)[0],
            "version set part id prompt level start end text truth label scores",
        ),
    ]:
        assert set(names.split()) <= set(found)


MORE_ARGUMENTS = {
    "aask": ARGUMENTS["ask"],
    "acheck": ARGUMENTS["check"],
    "check_many": "rows writer evidence",
    "trace": "query subject context mask target lead options",
}
LAB_ARGUMENTS = {
    "fit": "model out corpus text_from recipe limit questions open_book contexts risk_from minutes "
    "tagger seed pooling layers head false_alarm_rate device dtype ray",
    "check": "file model probe writer limit grounding evidence threshold out html detectors "
    "samples seed base_url concurrency device dtype ray on_row progress",
    "load_facts": "facts",
    "counterfactuals": "file model out count pick keep_unknown limit seed device dtype",
    "passages": "facts model out style critic base_url critic_url concurrency max_new_tokens limit "
    "seed device dtype",
    "multihop": "passages facts out count limit seed",
    "quiz": "facts model modes prompts prefill thinking max_new_tokens limit seed out replies "
    "base_url concurrency device dtype ray",
    "trace": "facts model limit out device dtype ray options",
    "trace_prompt": "query subject model context mask target lead device dtype options",
    "plot_trace": "trace path",
    "fit_trace_detector": "traces out features grid seed",
    "predict_traces": "detector traces out",
    "bench": "sets detectors model probe split limit subset samples protocol writer base_url "
    "concurrency seed out device dtype ray",
    "ablations": "runs seed out",
    "export_labels": "source out log limit seed model attentions device dtype",
    "import_labels": "sheets out",
    "calibrate": "scored labels out probe false_alarm_rate",
    "tune": "logs labels out scored minutes verifier",
    "compare": "a b by values",
    "download": "model probe verifier",
    "columns": "",
    "encoding": "name",
    "quieten": "",
    "detector_names": "",
    "quiz_modes": "",
}
LAB_MEMBERS = {
    "Report": "summary problems to_dict show",
    "FittedProbe": "path",
    "FactSet": "facts rejected",
    "Fact": "subject relation query false_object true_object passage",
    "QuizReport": "replies plot to_csv",
    "TraceSet": "traces plot",
    "Trace": "target answer clean corrupted defined tokens grid masks effect features to_dict",
    "Predictions": "rows",
    "BenchReport": "scores failures plot",
    "CheckSummary": "scored flagged observed highest_risk bad_input failed detector_failures",
    "CheckedRow": "number result level detectors documents to_dict",
    "Sheet": "path kind rows problems",
    "Detector": "name layers context samples probability prepare score",
    "SentenceDetector": "score_sentences pool",
    "Text": "answer question documents spans pieces tokens surprisal entropy states sample_texts",
}


def test_the_names_of_the_python_api():
    assert set(lab.__all__) == {*LAB_ARGUMENTS, *LAB_MEMBERS}
    for owner, functions in (Monitor, MORE_ARGUMENTS), (lab, LAB_ARGUMENTS):
        for name, expected in functions.items():
            assert set(expected.split()) <= set(inspect.signature(getattr(owner, name)).parameters)
    for name, expected in LAB_MEMBERS.items():
        kind = getattr(lab, name)
        assert set(expected.split()) <= {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}
    assert isinstance(Monitor.context_threshold, property)


def test_a_version_4_probe_opens_and_each_head_gives_the_same_risk():
    monitor = with_stored_probe(4)
    answers = [
        monitor.check("Where is the firm?", " It is in Porto.", **options)
        for options in ({}, {"context": "The firm is in Porto."}, {"writer": "another/model"})
    ]
    assert [answer.risk for answer in answers] == pytest.approx([0.5837, 0.586, 0.4699], abs=1e-3)
    assert answers[1].sentences[0].grounding is not None


def test_the_names_of_support():
    for name, expected in {
        "Answer": "signals",
        "Sentence": "support citations",
        "Support": "verdict probability spans blamed",
        "SupportSpan": "document start end name",
        "Citation": "text document holds",
    }.items():
        assert set(expected.split()) <= {field.name for field in fields(getattr(groundling, name))}
    for function in Monitor, Monitor.load, lab.check:
        assert "verifier" in inspect.signature(function).parameters
    assert {"doubtful", "verdicts", "worst", "verifier_failed"} <= set(vars(lab.CheckSummary()))
    commands = typer.main.get_command(app).commands
    flags = {
        name: {flag for p in commands[name].params for flag in p.opts}
        for name in ("ask", "check", "serve", "fit")
    }
    assert "--thinking" in flags["ask"] & flags["serve"]
    for function in Monitor.ask, Monitor.stream, Monitor.aask:
        assert "thinking" in inspect.signature(function).parameters
    assert "--support" in flags.pop("fit") and "support" in inspect.signature(lab.fit).parameters
    assert {"support", "verifier", "support-states", "new-words"} <= set(lab.detector_names())
    assert (
        all("--verifier" in each for each in flags.values()) and "--fail-flagged" in flags["check"]
    )


def test_what_other_servers_added():
    assert {"upstream", "writer"} <= set(inspect.signature(Monitor.load).parameters)
    assert "context" in inspect.signature(Monitor.documents).parameters
    assert "path" in {field.name for field in fields(groundling.Sentence)}
    commands = typer.main.get_command(app).commands
    added = {
        "ask": "upstream writer",
        "serve": "upstream forward-key patience log",
        "fit": "prompts renew descriptions upstream writer",
    }
    for name, flags in added.items():
        found = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {f"--{flag}" for flag in flags.split()} <= found


def test_a_version_1_exchange_log_opens(cli, probe_alone, tmp_path):
    log = STORED / "log-1.jsonl"
    assert Answer.from_dict(read_rows(log)[0]).sentences[1].flagged
    assert cli("check", log, *probe_alone, "--json").rows[0]["id"] == "chat-1"
    assert cli("label", "export", log, "--log", log, "--out", tmp_path / "sheet.csv").status == 0


def test_a_version_2_exchange_log_opens(cli, probe_alone, tmp_path):
    log = STORED / "log-2.jsonl"
    checked = cli("check", log, *probe_alone, "--json")
    assert [row["extra"]["user"] for row in checked.rows] == ["scored", "not sampled"]
    assert cli("label", "export", log, "--log", log, "--out", tmp_path / "sheet.csv").status == 0
    assert cli("compare", log, log, "--json").rows[0]["a"]["unchecked"]["share"] == 0


def test_the_names_of_speed_and_exports(monitor):
    commands = typer.main.get_command(app).commands
    for name in "ask", "check", "serve", "bench", "fit", "quiz", "trace", "calibrate":
        assert "encoding" in {each.name for each in commands[name].params}
    assert "prefix_cache" in {each.name for each in commands["serve"].params}
    assert "prefix_cache" in inspect.signature(Monitor.load).parameters
    assert "requests" in inspect.signature(lab.check).parameters
    assert "depends_on_subject" in monitor.trace("The river is", "river").to_dict()
    with serving(monitor) as address, httpx2.Client(base_url=address) as web:
        found = web.post("/v1/documents", json={"name": "a.txt", "content": "SGk="}).json()
        assert found == {"name": "a.txt", "text": "Hi"}
        assert web.get("/v1/models").json()["data"][0]["groundling"]["upstream"] is False
