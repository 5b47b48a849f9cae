name: tidegate

dependencies:
  - name: openzeppelin
    local: node_modules/@openzeppelin/contracts
    version: 5.7.0
    config_override: {contracts_folder: .}

solidity:
  version: 0.8.39
  evm_version: cancun
  via_ir: true
  optimization_runs: 200
  import_remapping: ["@openzeppelin/contracts=openzeppelin/5.7.0"]

ethereum:
  local: {default_provider: foundry}

foundry:
  host: auto
