
# You are the only provider. `tidegate up` approves you, lists this offer, funds the treasury, and runs the keeper,
# the monitor and the gateway, all with the key that deployed.
solo:
  offer:
    price: $1  # What a node costs you an hour. Rent goes back to you, but the budget counts it.
    # gpu: H100  # What a rented node is to have.
  treasury: $50  # Topped up to this at each start.
  # These let both reach the keeper on 127.0.0.1. Take them out before you approve another provider.
  monitor: {allow_http: true, allow_private_addresses: true}
  gateway: {allow_http: true, allow_private_addresses: true, port: 8700}
  keeper:
