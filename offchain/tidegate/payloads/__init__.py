"""Private prompts and answers: the chain gets a commitment, and a gateway holds the body."""
