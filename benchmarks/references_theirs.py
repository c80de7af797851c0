"""The other half of `references.py`. It reads the inputs from a file, and writes scores over it."""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import bert_score
from lm_polygraph import WhiteboxModel, estimators
from lm_polygraph.stat_calculators import EntropyCalculator, GreedyProbsCalculator
from selfcheckgpt import modeling_selfcheck as selfcheck
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

NLI = "facebook/bart-large-mnli"


def polygraph(name: str, prompts: list[str]) -> dict[str, list]:
    """It writes the answers, and scores them as it does."""
    module = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
    model, rows = WhiteboxModel(module, tokenizer, model_path=name), []
    for prompt in prompts:
        stats = GreedyProbsCalculator(output_attentions=True)({}, [prompt], model, 24)
        stats |= {**EntropyCalculator()(stats), "model": model}
        (log_p,), (entropy,) = stats["greedy_log_likelihoods"], stats["entropy"]
        scores = {
            "pp-max": -max(log_p),
            "pp-min": -min(log_p),
            "pp-mean": estimators.Perplexity()(stats)[0],
            "pe-max": max(entropy),
            "pe-min": min(entropy),
            "pe-mean": estimators.MeanTokenEntropy()(stats)[0],
            "rauq": estimators.RAUQ()(stats)[0],
        }
        rows.append(
            {"written": stats["greedy_texts"][0]} | {k: float(v) for k, v in scores.items()}
        )
    return {key: [row[key] for row in rows] for key in rows[0]}


def nli_with_stand_in() -> selfcheck.SelfCheckNLI:
    """The package expects two classes, entailment and contradiction."""
    checker = selfcheck.SelfCheckNLI.__new__(selfcheck.SelfCheckNLI)
    model = AutoModelForSequenceClassification.from_pretrained(NLI).eval()
    classes = [model.config.label2id[name] for name in ("entailment", "contradiction")]
    checker.tokenizer, checker.device = AutoTokenizer.from_pretrained(NLI), "cpu"
    checker.model = lambda token_type_ids, **inputs: SimpleNamespace(
        logits=model(**inputs).logits[:, classes]
    )
    return checker


def selfcheckgpt(passages: list[dict]) -> dict[str, list[float]]:
    scorer = bert_score.BERTScorer("roberta-base", lang="en", rescale_with_baseline=True)
    ngram, nli, found = selfcheck.SelfCheckNgram(1), nli_with_stand_in(), {}
    nearest = selfcheck.SelfCheckBERTScore()
    for passage in passages:
        sentences, samples = passage["sentences"], passage["samples"]
        words = ngram.predict(sentences, " ".join(sentences), samples)["sent_level"]
        with patch.object(bert_score, "score", lambda *pair, **_: scorer.score(*pair)):
            scores = {
                "selfcheck-ngram": words["max_neg_logprob"],
                "selfcheck-ngram-mean": words["avg_neg_logprob"],
                "selfcheck-bertscore": nearest.predict(sentences, samples),
                "selfcheck-nli": nli.predict(sentences, samples),
            }
        for name, values in scores.items():
            found.setdefault(name, []).extend(map(float, values))
    return found


def main(file: Path) -> None:
    given = json.loads(file.read_text())
    names = ["lm-polygraph", "selfcheckgpt", "bert-score", "spacy", "transformers"]
    found = {"versions": {name: version(name) for name in names}}
    found |= polygraph(given["model"], [passage["prompt"] for passage in given["passages"]])
    file.write_text(json.dumps(found | selfcheckgpt(given["passages"])))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
