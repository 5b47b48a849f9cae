# provider: ADDRESS  # Whose leases to keep, if the keeper has a key of its own.
driver: local  # Or akash, render, iotex, kubernetes: see docs/platforms.
options:
  gpus: [0]  # One node runs on each.
node:
  preset: vllm  # Or your own `command` and `api_key_env`.
  extra_args: [--max-model-len=8192]
port: 8701  # On 127.0.0.1.
stop_nodes_on_exit: false  # Nodes outlive the keeper, so that a restart loses no lease.
