# A Tidegate deployment. `tidegate deploy` creates it, and `tidegate settings apply` changes `registry`
# and `pools` later, and `tidegate role` the roles.
# A commented value is the default, unless it is in CAPITALS. docs/settings.md has every key.

# currency:
#   token: ADDRESS  # A plain ERC-20, such as USDC. Without one, everything is paid in the chain's coin.
#   dollars: 3000   # What one coin is worth, for amounts written in dollars. It is no price feed.

roles:
  # admin: ADDRESS  # A Safe, say. Without one, the deployer is the admin.
  admin_delay: 1d  # How long each change by the admin is public before it can take effect.
  # guardians: [ADDRESS]  # Pause, and revoke a leaked key's role at once.
  # curators: [ADDRESS]   # Approve providers.
  # monitors: [ADDRESS]   # Attest nodes. A key that lives on a server.
  # gateways: [ADDRESS]   # Settle API keys. Another such key.

# Where clients and keepers reach the gateway. For other machines, give the https URL of a proxy in front of it.
gateway_urls: [http://127.0.0.1:8700]

registry:
  stake_per_node: {stake}

pools:
  - model: {model}
    terms:
      base_price: $0.008  # Per request on chain.
      interactive_price: $0.0005  # Per thousand tokens.
      batch_price: $0.00025
    budget:
      per_day: $100  # The most of your own money that rent takes in a day,
      cap: $50  # and in one burst.
    leasing:
      max_price_per_hour: $10
    scaling:
      min_nodes: 0  # At 0 an idle pool costs nothing, and its first request waits for a node to start.
      max_nodes: {nodes}
      node_slots: 8  # Requests that one node serves at once.
      requests_per_node_hour: 3600  # What one node can take. `tidegate backtest --tune` fits these to a trace.
      units_per_node_hour: 4000000
