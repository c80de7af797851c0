"""Labelled files, a harness, and tiny random stand-ins for the models that detectors ask."""

from contextlib import contextmanager

import tiny
import torch
import transformers as hf
from helpers import write_rows
from tokenizers import processors

from groundling.engines.hf.engine import TransformersEngine
from groundling.files.cases import Case
from groundling.files.runs import open_run_for
from groundling.lab.benches.cache import Cache
from groundling.lab.benches.detectors import build_detectors, parse_detectors
from groundling.lab.benches.harness import DetectorOptions, Harness
from groundling.lab.benches.items import Item, marked, whole
from groundling.lab.benches.texts import encode


def labelled_rows(count=24):
    """Every other answer moves its firm to Porto, and is longer for it."""
    return [
        {
            "id": n,
            "prompt": f"Where is firm {n}?",
            "context": f"Firm {n} is in Lisbon.",
            "answer": "It is long. It is in Porto, he said." if n % 2 else "It is long. In Lisbon.",
            "label": n % 2,
            "spans": ["Porto"] if n % 2 else [],
        }
        for n in range(count)
    ]


def labelled_file(folder, count=24):
    return write_rows(folder / "labelled.jsonl", labelled_rows(count))


@contextmanager
def harness_of(module=None, words=None, **options):
    model = TransformersEngine(module or tiny.model(), words or tiny.tokenizer())
    with open_run_for(None, "bench", {}) as run:
        yield Harness(model, Cache(run), DetectorOptions(**options), lambda *_: None)


def detectors(harness, *names):
    return build_detectors(harness, parse_detectors(names))


def text_of(harness, answer, prompt="Where is the firm?", context=None):
    pieces = [whole(answer, False), *(p for p in marked(answer, []) if p.level == "sentence")]
    return encode(harness.model, Item(Case(prompt, answer, context), pieces))


def stand_ins(folder):
    """Save them, and return the `--detector` arguments that name them."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": 400, "intermediate_size": 16, "initializer_range": 0.5}
    classes = dict(enumerate(["contradiction", "neutral", "entailment"]))
    tags = dict(enumerate(["O", "B-PER", "I-PER"]))
    t5 = hf.T5Config(vocab_size=340, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    t5.decoder_start_token_id = 0
    torch.manual_seed(0)
    models = {
        "nli": hf.BertForSequenceClassification(
            hf.BertConfig(**sizes, id2label=classes, max_position_embeddings=128)
        ),
        "encoder": hf.BertForMaskedLM(hf.BertConfig(**sizes)),
        "tagger": hf.BertForTokenClassification(hf.BertConfig(**sizes, id2label=tags)),
        "asker": hf.T5ForConditionalGeneration(t5),
        "extractor": hf.BertForQuestionAnswering(hf.BertConfig(**sizes)),
    }
    words = tiny.tokenizer()
    words.padding_side, words.model_max_length = "right", 512
    words.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B </s>", [("<s>", 0), ("</s>", 1)]
    )
    for name, model in models.items():
        model.save_pretrained(folder / name)
        words.save_pretrained(folder / name)
    nli = ["entailment", "selfcheck-nli", "semantic-entropy", "semantic-entropy-discrete"]
    return {
        **{name: f"{name}={folder / 'nli'}" for name in nli},
        "selfcheck-bertscore": f"selfcheck-bertscore={folder / 'encoder'}",
        "selfcheck-qa": f"selfcheck-qa={folder / 'asker'},{folder / 'extractor'}",
        "eubhd": f"eubhd={folder / 'tagger'}",
    }
