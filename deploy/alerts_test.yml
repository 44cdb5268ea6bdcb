# Run by `promtool test rules`.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: trouble fires each alert once, whoever reports it
    interval: 1m
    input_series:
      - {series: 'outbox_oldest_age_seconds{outbox_topic="order",instance="a"}', values: "200+60x10"}
      - {series: 'outbox_oldest_age_seconds{outbox_topic="order",instance="b"}', values: "200+60x10"}
      - {series: 'outbox_dead{outbox_topic="order"}', values: "2x10"}
      - {series: outbox_scheduled_overdue_age_seconds, values: "200+60x10"}
      - {series: 'outbox_inbox_dead{outbox_consumer="inventory",outbox_topic="order"}', values: "1x10"}
      - {series: 'outbox_inbox_stuck{outbox_consumer="inventory",outbox_topic="order",instance="a"}', values: "1x10"}
      - {series: 'outbox_inbox_stuck{outbox_consumer="inventory",outbox_topic="order",instance="b"}', values: "1x10"}
      - {series: 'outbox_inbox_behind{outbox_consumer="inventory",outbox_topic="order",instance="a"}', values: "1x10"}
      - {series: 'outbox_inbox_behind{outbox_consumer="inventory",outbox_topic="order",instance="b"}', values: "0x10"}
      - {series: 'outbox_paused{outbox_topic="order"}', values: "1x10"}
      - {series: outbox_relays, values: "0x10"}
      - {series: outbox_debezium, values: "0x10"}
      - {series: outbox_off_wal, values: "1x10"}
      - {series: 'outbox_slot_lag_bytes{outbox_slot="old"}', values: "3000000000x10"}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="OutboxOffWAL"}', value: 1}
          - {labels: '{alertname="OutboxSlotLag"}', value: 1}
          - {labels: '{alertname="OutboxBacklogOld"}', value: 1}
          - {labels: '{alertname="OutboxDeadLetters"}', value: 1}
          - {labels: '{alertname="OutboxScheduledOverdue"}', value: 1}
          - {labels: '{alertname="OutboxConsumerDeadLetters"}', value: 1}
          - {labels: '{alertname="OutboxConsumerStuck"}', value: 1}
          - {labels: '{alertname="OutboxConsumerBehind"}', value: 1}
          - {labels: '{alertname="OutboxTopicPaused"}', value: 1}
          - {labels: '{alertname="OutboxNoRelay"}', value: 1}
  - name: a healthy outbox with a short pause fires nothing
    interval: 1m
    input_series:
      - {series: 'outbox_oldest_age_seconds{outbox_topic="order"}', values: "299x10"}
      - {series: 'outbox_dead{outbox_topic="order"}', values: "0x10"}
      - {series: outbox_scheduled_overdue_age_seconds, values: "5x10"}
      - {series: 'outbox_paused{outbox_topic="order"}', values: "0 0 0 0 1 1 0"}
      - {series: 'outbox_inbox_stuck{outbox_consumer="inventory",outbox_topic="order"}', values: "0 1 0 1 0 1 0"}
      - {series: 'outbox_inbox_behind{outbox_consumer="inventory",outbox_topic="order"}', values: "0 1 1 1 1 1 0"}
      - {series: 'outbox_inbox_lag{outbox_consumer="inventory",outbox_topic="order"}', values: "50000x10"}
      - {series: outbox_relays, values: "2x10"}
      - {series: outbox_off_wal, values: "1x10"}
      - {series: 'outbox_slot_lag_bytes{outbox_slot="ours"}', values: "1100000000x10"}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: []}
  - name: silence counts as no relay
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="OutboxNoRelay"}', value: 1}

  - name: Debezium needs no relay
    interval: 1m
    input_series:
      - {series: outbox_relays, values: "0x10"}
      - {series: outbox_debezium, values: "1x10"}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: []}

  - name: a healthy tenant does not hide the others
    interval: 1m
    input_series:
      - {series: 'outbox_relays{outbox_tenant="healthy"}', values: "1x10"}
      - {series: 'outbox_tenant_unreadable{outbox_tenant="healthy"}', values: "0x10"}
      - {series: 'outbox_relays{outbox_tenant="unserved"}', values: "0x10"}
      - {series: 'outbox_tenant_unreadable{outbox_tenant="broken"}', values: "1x10"}
    promql_expr_test:
      - expr: count by (alertname, outbox_tenant) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="OutboxNoRelay",outbox_tenant="unserved"}', value: 1}
          - {labels: '{alertname="OutboxTenantUnreadable",outbox_tenant="broken"}', value: 1}
