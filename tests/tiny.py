"""Tiny random models of every supported family, their tokenizers, and random probes for them."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from groundling import Monitor
from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.identity import Identity
from groundling.probes.features import CLAIMS, Features, claims, overlap
from groundling.probes.features.grounding import HEAD
from groundling.probes.features.grounding import NAME as WORD_SOURCE
from groundling.probes.file import save_probe
from groundling.probes.heads import ANSWER_LENGTHS, Calibration, Head, Network
from groundling.probes.table import AS_OBSERVER, GROUNDING, RISK, SMALLTALK, WITH_CONTEXT, Probe

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIALS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
TEXT = [
    "The river is the Tagus. It flows through Lisbon, and it is long! Maybe Porto? He said so.",
    "Tell me something about the user, the system and the assistant in 1984. Where is the firm?",
]
_GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "gpt2": ("gpt2", {}),
    "gptj": ("gptj", {"rotary_dim": 4}),
    "gpt_neox": ("gpt_neox", {}),
    "gpt_neo": ("gpt_neo", {"attention_types": [[["global", "local"], 2]], "window_size": 8}),
    "opt": ("opt", {"ffn_dim": 64, "word_embed_proj_dim": 32}),
    "opt-projected": ("opt", {"word_embed_proj_dim": 16, "do_layer_norm_before": False}),
    "falcon": ("falcon", {}),
    "falcon-alibi": ("falcon", {"alibi": True}),
    "bloom": ("bloom", {}),
    "llama": ("llama", _GROUPED),
    "mistral": ("mistral", {**_GROUPED, "sliding_window": 8}),
    "qwen2": ("qwen2", {"num_key_value_heads": 2}),
    "qwen3": ("qwen3", _GROUPED),
    "smollm3": ("smollm3", _GROUPED),
    "gemma3": ("gemma3_text", {**_GROUPED, "sliding_window": 8, "final_logit_softcapping": 2.0}),
    "phi3": ("phi3", {}),
    "mixtral": ("mixtral", {**_GROUPED, "num_local_experts": 4}),
    "mamba": ("mamba", {"state_size": 4}),
}  # fmt: skip


def tokenizer(template=None, *, start_token=False, sentencepiece=False):
    """A byte-level tokenizer like GPT-2's, or one like Llama 2's that puts a space before text."""
    backend = Tokenizer.from_str(_trained(sentencepiece))
    if start_token:
        backend.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 0)]
        )
    made = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        padding_side="left",
        clean_up_tokenization_spaces=True,
        model_input_names=["input_ids", "attention_mask"],
    )
    made.chat_template = template
    return made


@cache
def _trained(sentencepiece):
    if not sentencepiece:
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder, backend.post_processor = decoders.ByteLevel(), processors.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        options = {"special_tokens": SPECIALS, "initial_alphabet": alphabet, "show_progress": False}
        backend.train_from_iterator(TEXT, trainers.BpeTrainer(vocab_size=340, **options))
        return backend.to_str()
    names = [*SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁Tagusthe", "▁T", "▁t", "he"]
    vocabulary = {name: index for index, name in enumerate(names)}
    merges = [("▁", "T"), ("▁", "t"), ("h", "e")]
    backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    backend.add_special_tokens(SPECIALS)
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return backend.to_str()


def model(family="llama", *, seed=0, vocabulary=None, **changes):
    kind, settings = FAMILIES[family]
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 64, "initializer_range": 0.2}
    if family not in ("bloom", "mamba"):
        sizes["max_position_embeddings"] = 256
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    tokens["vocab_size"] = vocabulary or len(tokenizer())
    config = AutoConfig.for_model(kind, **{**sizes, **tokens, **settings, **changes})
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config).eval()


def convertible(folder, family="llama", **changes):
    """Save a chat model that is wide enough for int8, with a probe. No norm or bias is neutral."""
    sizes = {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 64}
    sizes |= {"hidden_size": 192, "initializer_range": 0.05, "max_position_embeddings": 1024}
    module, words = model(family, **sizes | changes), tokenizer(CHATML)
    for weight in module.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * (weight.ndim == 1)
    module.save_pretrained(folder)
    words.save_pretrained(folder)
    probe(module, words, folder / "probe.safetensors")
    return folder


def probe(module, words, path, *, pooling="words", layer=3, grounding=2):
    """Save random linear heads whose scores vary with every input. `grounding` is a block."""
    features, width = Features.of(pooling, layer), module.config.get_text_config().hidden_size
    hazards = [0.9 * length for length in ANSWER_LENGTHS]

    def head(features, seed, threshold=None, bias=0.0):
        size = features.size(width)
        weight = torch.randn(1, size, generator=torch.Generator().manual_seed(seed)) / size
        calibration = threshold and Calibration("random weights", 1.0, 0.0, 0.1, threshold, hazards)
        return Head(features, Network([(weight, torch.tensor([bias]))]), calibration)

    heads = {RISK: head(features, 1, 0.6)}
    if grounding:
        heads[GROUNDING] = head(Features((WORD_SOURCE,), grounding), 2)
    if pooling == "words":
        heads[SMALLTALK] = head(features, 3, bias=-3.0)
        heads[WITH_CONTEXT] = head(Features((claims.NAME, overlap.NAME), layer), 4, 0.55)
        heads[AS_OBSERVER] = head(Features.of(CLAIMS, layer), 5, 0.65)
    identity = Identity.of(TransformersEngine(module, words))
    save_probe(Probe(identity, heads, {}, {}, HEAD if grounding else None), path)
    return path


def monitor(folder, module=None, words=None, **options):
    module, words = module or model(), words or tokenizer()
    path = probe(module, words, folder / "p.safetensors", **options)
    return Monitor(module, words, probe=path, verifier="none")


def script(module, words, *texts):
    """Make each row of the model's next call write a text, then an end token. States stay real."""
    rows = [
        text if isinstance(text, list) else words.encode(text, add_special_tokens=False)
        for text in texts
    ]
    original = module._get_logits_processor

    def processors(*arguments, input_ids_seq_length, **options):
        def force(ids, scores):
            at = ids.shape[1] - input_ids_seq_length
            wanted = [row[at] if at < len(row) else 1 for row in rows]
            return scores.scatter(1, torch.tensor(wanted, device=scores.device)[:, None], 1e4)

        found = original(*arguments, input_ids_seq_length=input_ids_seq_length, **options)
        found.append(force)
        return found

    module._get_logits_processor = processors
