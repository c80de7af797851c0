"""transformers as an engine, and what must hook a transformers model: `watch` and interventions."""
