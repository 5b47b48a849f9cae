# A node template: llama.cpp's server, with a model file that you name.
command:
  - llama-server
  - --model
  - smollm2.gguf  # Give its full path.
  - --alias
  - "{model}"
  - --host
  - "{host}"
  - --port
  - "{port}"
  - --parallel
  - "{slots}"
  - --ctx-size
  - 8192  # Shared between the slots.
  - --offline
  - --no-slots
api_key_env: LLAMA_API_KEY
