"""All contact with the chain. No other package imports web3."""
