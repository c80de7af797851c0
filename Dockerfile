# A gateway with its verifiers inside. For a language model too: --build-arg MODEL=NAME
FROM python:3.11-slim

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /src
COPY constraints.txt .
RUN pip install --no-cache-dir -c constraints.txt --extra-index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir -c constraints.txt '.[serve]'

RUN useradd --create-home --uid 10001 groundling && install -d -o groundling /home/groundling/log
USER 10001
WORKDIR /home/groundling
ARG MODEL=none
RUN groundling download --model "$MODEL"

ENV HF_HUB_OFFLINE=1 GROUNDLING_HOST=0.0.0.0 GROUNDLING_MODEL=$MODEL
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/ready')"]
ENTRYPOINT ["groundling"]
CMD ["serve"]
