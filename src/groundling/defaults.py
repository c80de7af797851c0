"""Defaults that the command line shows in its help, and so must know without torch."""

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MAX_NEW_TOKENS = 256
PREFIX_CACHE = 512  # megabytes
VERIFIER, FAST = "default", "fast"  # the shipped verifiers; the latter is multilingual
MULTILINGUAL_MODEL = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
TUNING_MINUTES = 15.0
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # tells a prompt's instructions from its facts
UPSTREAM_KEY = "GROUNDLING_UPSTREAM_KEY"  # the variable that holds it
TAGGER = "dslim/bert-base-NER"
ENTITIES = 2000  # of a corpus
FALSE_ALARM_RATE = 0.1
TRACE_MEMORY = 512  # megabytes
DRAWS = 10  # of noise, in a trace
CONCURRENCY = 4  # requests to an endpoint at a time
SAMPLES = 5  # further answers, for the detectors that compare
PASSAGE_TOKENS = 160
QUIZ_TOKENS, THINKING_TOKENS = 100, 2048  # of a reply
TOP = 5  # alternatives that are read at each token; no server gives fewer
