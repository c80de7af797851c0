"""Find the parts of a transformers model by its structure, whatever its family."""

from typing import Any

import transformers
from torch import nn

from groundling.errors import ModelError


def require_causal(config: Any, name: str, *, built_in: bool = True) -> None:
    """Refuse encoders and encoder-decoders, even those that transformers would load as causal."""
    from transformers.models.auto import modeling_auto as known  # slow, and GGUF files need none

    kind = config.model_type
    if getattr(config, "is_encoder_decoder", False):
        found = "an encoder-decoder (seq2seq) model"
    elif kind in known.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(
        config, "is_decoder", False
    ):
        found = "an encoder"
    elif built_in and not auto_class(config):
        found = f"a {kind} model"
    else:
        return
    raise ModelError(
        f"{name} is {found}. groundling reads causal (decoder-only) language models, "
        "such as Llama, Qwen or GPT-2: choose one of those."
    )


def auto_class(config: Any) -> str:
    """Return the name of the Auto class that loads the model for generation, or ''."""
    from transformers.models.auto import modeling_auto as known

    if config.model_type in known.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return "AutoModelForCausalLM"
    # Some, such as `mistral3`, load only with their vision tower.
    writes = config.get_text_config().model_type in known.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if writes and config.model_type in known.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return "AutoModelForImageTextToText"
    return ""


def unwrap(model: Any) -> Any:
    """Return the model inside `torch.compile` and PEFT wrappers. Adapters stay in place."""
    while not isinstance(model, transformers.PreTrainedModel):
        if hasattr(model, "_orig_mod"):
            model = model._orig_mod
        elif hasattr(model, "get_base_model"):
            if model.active_peft_config.is_prompt_learning:
                raise ModelError(
                    "Prompt-tuning and prefix-tuning adapters add tokens that groundling can't "
                    "follow. Use an adapter that changes weights, such as LoRA."
                )
            model = model.get_base_model()
        else:
            raise ModelError(
                f"Expected a transformers model, not {type(model).__name__}. "
                "To load one by name, use Monitor.load(name)."
            )
    return model


def find_blocks(model: Any) -> tuple[nn.ModuleList, nn.Module | None]:
    """Return the transformer blocks, and the norm that follows the last, if there is one."""
    depth = getattr(model.config.get_text_config(decoder=True), "num_hidden_layers", None)
    lists = [
        (parent, child)
        for parent in model.modules()
        for child in parent.children()
        if isinstance(child, nn.ModuleList) and len(child) == depth
    ]
    if not lists:
        raise ModelError(
            f"Can't find the list of blocks in {type(model).__name__}. Choose another model."
        )
    # A vision tower or a list of experts may be as long, but is smaller.
    parent, blocks = max(lists, key=lambda pair: sum(p.numel() for p in pair[1].parameters()))
    norms = [
        child
        for name, child in parent.named_children()
        if "Norm" in type(child).__name__ and "emb" not in name and "projection" not in name
    ]
    return blocks, norms[-1] if norms else None
