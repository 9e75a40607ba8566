# Run with `promtool test rules alerts.test.yml`. Each value is one scrape, and they are 30 s apart.
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: callers who give up count, and the alert ends with the trouble
    interval: 30s
    input_series:
      - series: 'pgweir_acquires_total{instance="web1", db_client_connection_pool_name="shop", outcome="acquired"}'
        values: 0+900x60
      - series: 'pgweir_acquires_total{instance="web1", db_client_connection_pool_name="shop", outcome="cancelled"}'
        values: 0x20 100+100x19 2000x20
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - { labels: '{alertname="PgweirCallersTurnedAway"}', value: 1 }
      - expr: *firing
        eval_time: 23m
        exp_samples: []
    alert_rule_test:
      - eval_time: 16m
        alertname: PgweirCallersTurnedAway
        exp_alerts:
          - exp_labels: { severity: critical, instance: web1, db_client_connection_pool_name: shop }
            exp_annotations:
              summary: 10% of callers get no connection from shop on web1
              description: They time out, give up or are refused. The pool's errors and log give the likely cause.
              runbook_url: docs/runbook.md#the-pool-is-empty

  - name: a few timeouts, a restart, a burst of half a minute and an idle pool fire nothing
    interval: 30s
    input_series:
      - series: 'pgweir_acquires_total{job="few", outcome="acquired"}'
        values: 0+960x19 0+960x20
      - series: 'pgweir_acquires_total{job="few", outcome="timed_out"}'
        values: 0+40x19 0+40x20
      - series: 'pgweir_acquires_total{job="burst", outcome="acquired"}'
        values: 0+100x40
      - series: 'pgweir_acquires_total{job="burst", outcome="refused"}'
        values: 0x20 5000x20
      - series: 'pgweir_acquires_total{job="idle", outcome="acquired"}'
        values: 7x40
      - series: 'db_client_connection_pending_requests{job="idle"}'
        values: 0x40
    promql_expr_test:
      - expr: &ever count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 20m
        exp_samples: []

  - name: a healthy pool does not hide a failing one in the same process
    interval: 30s
    input_series:
      - series: 'pgweir_acquires_total{db_client_connection_pool_name="shop", outcome="acquired"}'
        values: 0+90000x40
      - series: 'pgweir_acquires_total{db_client_connection_pool_name="reports", outcome="failed"}'
        values: 0+10x40
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="PgweirCallersTurnedAway"}', value: 1 }

  - name: waits that never end are an outage, and a queue that moves is not
    interval: 30s
    input_series:
      - series: 'pgweir_acquires_total{instance="web1", db_client_connection_pool_name="shop", outcome="acquired"}'
        values: 500x40
      - series: 'db_client_connection_pending_requests{instance="web1", db_client_connection_pool_name="shop"}'
        values: 0x19 12x20
      - series: 'pgweir_acquires_total{job="moving", outcome="acquired"}'
        values: 0+500x40
      - series: 'db_client_connection_pending_requests{job="moving"}'
        values: 12x40
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="PgweirNobodyServed"}', value: 1 }
    alert_rule_test:
      - eval_time: 16m
        alertname: PgweirNobodyServed
        exp_alerts:
          - exp_labels: { severity: critical, instance: web1, db_client_connection_pool_name: shop }
            exp_annotations:
              summary: Callers wait without end for shop on web1
              description: No wait has ended for minutes, in success or in failure. Call pool.diagnose() for the likely cause.
              runbook_url: docs/runbook.md#the-pool-is-empty

  - name: slow acquires count from one in a hundred, and only in pgweir's pools
    interval: 30s
    input_series:
      - series: 'db_client_connection_wait_time_seconds_bucket{instance="web1", db_client_connection_pool_name="shop", le="0.5"}'
        values: 0+950x40
      - series: 'db_client_connection_wait_time_seconds_bucket{instance="web1", db_client_connection_pool_name="shop", le="1"}'
        values: 0+1000x40
      - series: 'db_client_connection_wait_time_seconds_bucket{instance="web1", db_client_connection_pool_name="shop", le="+Inf"}'
        values: 0+1000x40
      - series: 'pgweir_connecting{instance="web1", db_client_connection_pool_name="shop"}'
        values: 0x40
      - series: 'db_client_connection_wait_time_seconds_bucket{job="quick", le="0.5"}'
        values: 0+995x40
      - series: 'db_client_connection_wait_time_seconds_bucket{job="quick", le="1"}'
        values: 0+1000x40
      - series: 'db_client_connection_wait_time_seconds_bucket{job="quick", le="+Inf"}'
        values: 0+1000x40
      - series: 'pgweir_connecting{job="quick"}'
        values: 0x40
      - series: 'db_client_connection_wait_time_seconds_bucket{job="another library", le="0.5"}'
        values: 0+0x40
      - series: 'db_client_connection_wait_time_seconds_bucket{job="another library", le="1"}'
        values: 0+1000x40
      - series: 'db_client_connection_wait_time_seconds_bucket{job="another library", le="+Inf"}'
        values: 0+1000x40
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="PgweirSlowAcquires"}', value: 1 }
    alert_rule_test:
      - eval_time: 16m
        alertname: PgweirSlowAcquires
        exp_alerts:
          - exp_labels: { severity: warning, instance: web1, db_client_connection_pool_name: shop }
            exp_annotations:
              summary: More than 1% of callers wait over 0.5 s for shop on web1
              description: Little capacity is left. Either more callers are coming, or each holds its connection for longer.
              runbook_url: docs/runbook.md#the-pool-is-empty

  - name: the cause of most readings fires, and the cause of a few does not
    interval: 30s
    input_series:
      - series: 'pgweir_diagnosis{instance="web1", db_client_connection_pool_name="shop", cause="stuck"}'
        values: 0x19 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0
      - series: 'pgweir_diagnosis{instance="web1", db_client_connection_pool_name="shop", cause="overload"}'
        values: 0x19 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="PgweirStuck"}', value: 1 }
      - expr: *ever
        eval_time: 19m
        exp_samples:
          - { labels: '{alertname="PgweirStuck"}', value: 1 }
    alert_rule_test:
      - eval_time: 16m
        alertname: PgweirStuck
        exp_alerts:
          - exp_labels: { severity: warning, instance: web1, db_client_connection_pool_name: shop, cause: stuck }
            exp_annotations:
              summary: shop on web1 is stuck, probably behind a lock
              description: The holders are in SQL, and nothing comes back. Call pool.investigate() to see who blocks them.
              runbook_url: docs/runbook.md#stuck

  - name: each cause fires its own alert, but for healthy and unknown
    interval: 30s
    input_series:
      - { series: 'pgweir_diagnosis{cause="healthy"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="unknown"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="overload"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="stuck"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="leak"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="held across other work"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="nested acquire"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="blocked runtime"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="connection limit"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="slow connects"}', values: 1x10 }
      - { series: 'pgweir_diagnosis{cause="database unreachable"}', values: 1x10 }
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="PgweirOverload", cause="overload"}', value: 1 }
          - { labels: '{alertname="PgweirStuck", cause="stuck"}', value: 1 }
          - { labels: '{alertname="PgweirLeak", cause="leak"}', value: 1 }
          - { labels: '{alertname="PgweirHeldAcrossWork", cause="held across other work"}', value: 1 }
          - { labels: '{alertname="PgweirNestedAcquire", cause="nested acquire"}', value: 1 }
          - { labels: '{alertname="PgweirBlockedRuntime", cause="blocked runtime"}', value: 1 }
          - { labels: '{alertname="PgweirConnectionLimit", cause="connection limit"}', value: 1 }
          - { labels: '{alertname="PgweirSlowConnects", cause="slow connects"}', value: 1 }
          - { labels: '{alertname="PgweirDatabaseUnreachable", cause="database unreachable"}', value: 1 }
