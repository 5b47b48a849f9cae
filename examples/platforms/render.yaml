# A keeper that rents each node on Dispersed. DISPERSED_PUBLIC_KEY and DISPERSED_SECRET_KEY hold the keys.
# See docs/platforms/render.md.
driver: render
options:
  image: registry.example/you/vllm-dispersed:0.26.0 # built from render.Dockerfile
  min_vram_gb: 24
  max_dollars_per_hour: 1.80
  max_run_hours: 6 # the most that a job bills for, even if the keeper dies
  allowed_ips: [203.0.113.7/32] # the keeper's public address
  allow_plain_http: true # prompts then cross the internet in the clear
node:
  preset: vllm
  extra_args: [--max-model-len=8192]
