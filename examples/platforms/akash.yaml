# A keeper that rents each node on Akash. AKASH_API_KEY holds the Console key. See docs/platforms/akash.md.
driver: akash
options:
  max_dollars_per_hour: 1.80
  # Prompts then cross the internet in the clear. For https, list providers with valid certificates instead.
  allow_plain_http: true
node:
  preset: vllm
  extra_args: [--max-model-len=8192]
