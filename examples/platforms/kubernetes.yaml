# A keeper that runs in a cluster, as the service account of kubernetes-rbac.yaml. See docs/platforms/kubernetes.md.
driver: kubernetes
options:
  in_cluster: true
  allow_plain_http: true # prompts cross the cluster's own network
  node_selector:
    nvidia.com/gpu.product: "{gpu}"
host: 0.0.0.0
node:
  preset: vllm
  extra_args: [--max-model-len=8192]
