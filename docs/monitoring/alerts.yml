# Prometheus alerts for pgweir's pools. README.md, beside this file, says how to load and adapt them.
groups:
  # What callers suffer, whatever the cause. `for` is longer than the window, so one short burst fires nothing.
  - name: pgweir-symptoms
    rules:
      # `cancelled` counts too: callers whose own timeout is the shorter one never reach the pool's.
      - alert: PgweirCallersTurnedAway
        expr: |
          sum without (outcome) (rate(pgweir_acquires_total{outcome!="acquired"}[2m]))
            / sum without (outcome) (rate(pgweir_acquires_total[2m])) > 0.05
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of callers get no connection from {{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }}"
          description: They time out, give up or are refused. The pool's errors and log give the likely cause.
          runbook_url: docs/runbook.md#the-pool-is-empty

      # With no timeout anywhere, no acquire ever ends, so the rule above sees nothing.
      - alert: PgweirNobodyServed
        expr: |
          min_over_time(db_client_connection_pending_requests[2m]) > 0
            and sum without (outcome) (rate(pgweir_acquires_total[2m])) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Callers wait without end for {{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }}"
          description: No wait has ended for minutes, in success or in failure. Call pool.diagnose() for the likely cause.
          runbook_url: docs/runbook.md#the-pool-is-empty

      # Other libraries use this OpenTelemetry name too. The `and` keeps the rule to pgweir's pools.
      - alert: PgweirSlowAcquires
        expr: |
          histogram_quantile(0.99, rate(db_client_connection_wait_time_seconds_bucket[2m])) > 0.5
            and pgweir_connecting
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "More than 1% of callers wait over 0.5 s for {{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }}"
          description: Little capacity is left. Either more callers are coming, or each holds its connection for longer.
          runbook_url: docs/runbook.md#the-pool-is-empty

  # Why, as the pool diagnoses it. A cause counts if most readings give it, so one that differs does not reset `for`.
  - name: pgweir-causes
    rules:
      - alert: PgweirOverload
        expr: avg_over_time(pgweir_diagnosis{cause="overload"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} is overloaded"
          description: The holders run SQL and come back, but too slowly for the traffic. Find the slow statement, and shed load.
          runbook_url: docs/runbook.md#overload

      - alert: PgweirStuck
        expr: avg_over_time(pgweir_diagnosis{cause="stuck"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} is stuck, probably behind a lock"
          description: The holders are in SQL, and nothing comes back. Call pool.investigate() to see who blocks them.
          runbook_url: docs/runbook.md#stuck

      - alert: PgweirLeak
        expr: avg_over_time(pgweir_diagnosis{cause="leak"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} is leaking connections"
          description: Holders run no SQL and do not come back. The log names their line. A restart buys time.
          runbook_url: docs/runbook.md#a-leak

      - alert: PgweirHeldAcrossWork
        expr: avg_over_time(pgweir_diagnosis{cause="held across other work"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} is held across other work"
          description: Little of the hold time is in SQL. Find what the line in the log waits for; it has probably slowed down.
          runbook_url: docs/runbook.md#held-across-other-work

      - alert: PgweirNestedAcquire
        expr: avg_over_time(pgweir_diagnosis{cause="nested acquire"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} has holders that wait for a second connection"
          description: Lower the concurrency for now. Then pass the lease that is already held to the inner code.
          runbook_url: docs/runbook.md#a-nested-acquire

      - alert: PgweirBlockedRuntime
        expr: avg_over_time(pgweir_diagnosis{cause="blocked runtime"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} has holders whose tasks are not being run"
          description: Look for code that blocks a worker thread, or for a machine that is short of CPU.
          runbook_url: docs/runbook.md#a-blocked-runtime

      - alert: PgweirConnectionLimit
        expr: avg_over_time(pgweir_diagnosis{cause="connection limit"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} is refused more connections"
          description: The server allows fewer connections than max_size. The connect error in the log names the limit.
          runbook_url: docs/runbook.md#a-connection-limit

      - alert: PgweirSlowConnects
        expr: avg_over_time(pgweir_diagnosis{cause="slow connects"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} is slow to connect"
          description: The pool has room, and callers wait for connects. Check the login, DNS and after_connect.
          runbook_url: docs/runbook.md#slow-connects

      - alert: PgweirDatabaseUnreachable
        expr: avg_over_time(pgweir_diagnosis{cause="database unreachable"}[2m]) > 0.5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.db_client_connection_pool_name }} on {{ $labels.instance }} cannot reach its database"
          description: Connects fail or hang. Read the connect error in the log, then check the server and the network.
          runbook_url: docs/runbook.md#database-unreachable
