# A keeper for devices that are registered in ioID. Each runs an agent with device.yaml. See docs/platforms/iotex.md.
driver: iotex
options:
  project: 1 # your ioID project
  devices:
    - url: https://device.example:8702
      address: 0x2222222222222222222222222222222222222222
node:
  preset: vllm # not used: each device says how it runs a model
