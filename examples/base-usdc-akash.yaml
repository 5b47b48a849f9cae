# A team's own pool on Base, paid in USDC, with vLLM nodes rented on Akash. See docs/run-a-pool.md.
# The key needs a little ETH for gas and 50 USDC. AKASH_API_KEY holds the Akash Console key.
#   tidegate deploy --settings examples/base-usdc-akash.yaml
#   tidegate up --settings examples/base-usdc-akash.yaml
currency:
  token: 0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913  # USDC on Base
roles:
  admin_delay: 1h
gateway_urls: [http://127.0.0.1:8700]
registry:
  stake_per_node: 0

pools:
  - model: Qwen/Qwen2.5-7B-Instruct
    budget: {per_day: 60 USDC, cap: 30 USDC}
    leasing: {max_price_per_hour: 2 USDC}
    scaling: {max_nodes: 4, node_slots: 16}

solo:
  offer:
    price: 1.80 USDC  # Also the most that the keeper bids on Akash.
    gpu: a100
  treasury: 50 USDC
  # These let both reach the keeper on 127.0.0.1. Take them out before you approve another provider.
  monitor: {allow_http: true, allow_private_addresses: true}
  gateway: {allow_http: true, allow_private_addresses: true}
  keeper:
    driver: akash
    options:
      # Prompts then cross the internet in the clear. For https, list providers with valid certificates instead.
      allow_plain_http: true
    node:
      preset: vllm
      extra_args: [--max-model-len=8192]
    # Nobody else would stop them, and Akash bills until they are stopped.
    stop_nodes_on_exit: true
