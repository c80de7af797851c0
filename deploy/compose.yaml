# The gateway in front of Ollama. docs/deploying.md has the steps.
services:
  ollama:
    image: ollama/ollama
    volumes:
      - ollama:/root/.ollama

  groundling:
    build: ..
    depends_on:
      - ollama
    environment:
      GROUNDLING_UPSTREAM: http://ollama:11434/v1
      GROUNDLING_API_KEY: ${GROUNDLING_API_KEY:?Set GROUNDLING_API_KEY to a key for your clients}
      GROUNDLING_ALLOW_HOST: groundling
      GROUNDLING_LOG: /home/groundling/log/exchanges.jsonl
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - log:/home/groundling/log
    stop_grace_period: 35s

volumes:
  ollama:
  log:
