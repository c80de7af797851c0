# LiteLLM's proxy with the guardrail. Copy litellm_guardrail.py beside this file.
model_list:
  - model_name: assistant
    litellm_params:
      model: openai/llama3.2
      api_base: http://127.0.0.1:11434/v1
      api_key: unused

guardrails:
  - guardrail_name: groundling
    litellm_params:
      guardrail: litellm_guardrail.GroundlingGuardrail
      mode: post_call
      default_on: true
      api_base: http://127.0.0.1:8000/v1
