# For `tidegate device-agent`. TIDEGATE_DEVICE_KEY holds the device's key. See docs/platforms/iotex.md.
keeper: 0x1111111111111111111111111111111111111111
url: https://device.example:8702
host: 0.0.0.0
tls: {certificate: /etc/tidegate/device.crt, key: /etc/tidegate/device.key}
gpus: [0]
models:
  Qwen/Qwen3-8B:
    preset: vllm
    extra_args: [--max-model-len=8192]
