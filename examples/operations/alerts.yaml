# Prometheus alert rules. Scrape each program's --metrics-port under a job named tidegate.
groups:
  - name: tidegate
    rules:
      - alert: TidegateProgramDown
        expr: up{job="tidegate"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TidegateLoopFailing
        expr: tidegate_loop_healthy == 0 or tidegate_chain_readable == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} keeps failing; its log names the cause."
      - alert: TidegateGasMoneyLow
        # Empty within two days at the last six hours' rate, or nearly empty already.
        expr: predict_linear(tidegate_gas_balance[6h], 2 * 86400) < 0 or tidegate_gas_balance < 0.001
        for: 10m
        annotations:
          summary: "The key of {{ $labels.instance }} is running out of gas money."
      - alert: TidegateTreasuryLow
        # Less than a day of the last six hours' rent, or than an hour of the budget: an empty pool pays no rent.
        expr: >
          min by (model) (
            tidegate_pool_treasury < 24 * avg_over_time(tidegate_pool_rent_per_hour[6h])
            or tidegate_pool_treasury < tidegate_pool_budget_per_day / 24
          )
        for: 10m
        annotations:
          summary: "The treasury of {{ $labels.model }} is running out; tidegate treasury fund adds to it."
      - alert: TidegateLeasesFailing
        expr: max by (model) (tidegate_pool_failed_leases_last_hour) >= 3
        annotations:
          summary: "{{ $value }} leases of {{ $labels.model }} failed in the last hour."
      - alert: TidegateBacklogGrowing
        # For longer than a cold start.
        expr: max by (model) (deriv(tidegate_pool_waiting[10m]) > 0 and tidegate_pool_waiting > 10)
        for: 20m
        annotations:
          summary: "Ever more requests wait for {{ $labels.model }}; tidegate status names any shortfall."
