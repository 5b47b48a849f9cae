# For `promtool test rules`. In each case the series that are not expected in an alert must raise none.
rule_files: [../../examples/operations/alerts.yaml]
tests:
  - name: a program that stays down, and not one that restarts or belongs to another job
    interval: 1m
    input_series:
      - {series: 'up{job="tidegate", instance="dead"}', values: 1 0x9}
      - {series: 'up{job="tidegate", instance="restarted"}', values: 1 1 1 0 0 1x5}
      - {series: 'up{job="other", instance="stranger"}', values: 0x10}
    alert_rule_test:
      - eval_time: 4m
        alertname: TidegateProgramDown
        exp_alerts:
          - exp_labels: {job: tidegate, instance: dead}
            exp_annotations: {summary: dead does not answer.}

  - name: a loop or a chain that stays away, and not one that has only just failed
    interval: 1m
    input_series:
      - {series: 'tidegate_loop_healthy{instance="stuck", loop="serving"}', values: 0x10}
      - {series: 'tidegate_chain_readable{instance="stuck"}', values: 1x10}
      - {series: 'tidegate_chain_readable{instance="blind"}', values: 0x10}
      - {series: 'tidegate_loop_healthy{instance="blip", loop="serving"}', values: 1x7 0x2}
    alert_rule_test:
      - eval_time: 10m
        alertname: TidegateLoopFailing
        exp_alerts:
          - exp_labels: {instance: stuck, loop: serving}
            exp_annotations: {summary: stuck keeps failing; its log names the cause.}
          - exp_labels: {instance: blind}
            exp_annotations: {summary: blind keeps failing; its log names the cause.}

  - name: a key that is empty or will be in a day, and not one that lasts a week or was just topped up
    interval: 1m
    input_series:
      - {series: 'tidegate_gas_balance{instance="empty"}', values: 0.0005x360}
      - {series: 'tidegate_gas_balance{instance="day"}', values: 0.18-0.0001x360}
      - {series: 'tidegate_gas_balance{instance="week"}', values: 1.05-0.0001x360}
      - {series: 'tidegate_gas_balance{instance="topped up"}', values: 0.18-0.0001x354 2-0.0001x5}
    alert_rule_test:
      - eval_time: 6h
        alertname: TidegateGasMoneyLow
        exp_alerts:
          - exp_labels: {instance: empty}
            exp_annotations: {summary: The key of empty is running out of gas money.}
          - exp_labels: {instance: day}
            exp_annotations: {summary: The key of day is running out of gas money.}

  - name: a treasury with under a day of rent or next to nothing, once however many programs report it
    interval: 1m
    input_series:
      - {series: 'tidegate_pool_treasury{model="poor", instance="a"}', values: 47x360}
      - {series: 'tidegate_pool_treasury{model="poor", instance="b"}', values: 47x360}
      - {series: 'tidegate_pool_rent_per_hour{model="poor", instance="a"}', values: 4x179 0x180}
      - {series: 'tidegate_pool_rent_per_hour{model="poor", instance="b"}', values: 4x179 0x180}
      - {series: 'tidegate_pool_treasury{model="empty"}', values: 1x360}
      - {series: 'tidegate_pool_rent_per_hour{model="empty"}', values: 0x360}
      - {series: 'tidegate_pool_budget_per_day{model="empty"}', values: 100x360}
      # As `tidegate init --solo` makes it, with its node running all the time.
      - {series: 'tidegate_pool_treasury{model="solo"}', values: 50-0.0167x360}
      - {series: 'tidegate_pool_rent_per_hour{model="solo"}', values: 1x360}
      - {series: 'tidegate_pool_budget_per_day{model="solo"}', values: 100x360}
      - {series: 'tidegate_pool_treasury{model="burst"}', values: 50x360}
      - {series: 'tidegate_pool_rent_per_hour{model="burst"}', values: 0x329 8x30}
    alert_rule_test:
      - eval_time: 6h
        alertname: TidegateTreasuryLow
        exp_alerts:
          - exp_labels: {model: poor}
            exp_annotations: {summary: The treasury of poor is running out; tidegate treasury fund adds to it.}
          - exp_labels: {model: empty}
            exp_annotations: {summary: The treasury of empty is running out; tidegate treasury fund adds to it.}

  - name: three failed leases, and not two that two programs report
    interval: 1m
    input_series:
      - {series: 'tidegate_pool_failed_leases_last_hour{model="three", instance="a"}', values: 3x1}
      - {series: 'tidegate_pool_failed_leases_last_hour{model="two", instance="a"}', values: 2x1}
      - {series: 'tidegate_pool_failed_leases_last_hour{model="two", instance="b"}', values: 2x1}
    alert_rule_test:
      - eval_time: 1m
        alertname: TidegateLeasesFailing
        exp_alerts:
          - exp_labels: {model: three}
            exp_annotations: {summary: 3 leases of three failed in the last hour.}

  - name: a backlog that keeps growing, and not one that is tiny, shrinks or follows a cold start
    interval: 1m
    input_series:
      - {series: 'tidegate_pool_waiting{model="growing"}', values: 0+20x25}
      - {series: 'tidegate_pool_waiting{model="tiny"}', values: 0+0.4x25}
      - {series: 'tidegate_pool_waiting{model="shrinking"}', values: 900-20x25}
      - {series: 'tidegate_pool_waiting{model="cold start"}', values: 0+20x15 280-20x9}
    alert_rule_test:
      - eval_time: 25m
        alertname: TidegateBacklogGrowing
        exp_alerts:
          - exp_labels: {model: growing}
            exp_annotations: {summary: Ever more requests wait for growing; tidegate status names any shortfall.}
