# A keeper that runs each node on this machine, on a GPU of its own. See docs/platforms/local.md.
driver: local
options:
  gpus: [0, 1]
node:
  preset: vllm
  extra_args: [--max-model-len=8192]
