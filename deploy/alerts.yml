# Prometheus alert rules for one outbox, or for the tenants of --schemas. Relays and monitors all report the same
# backlog, hence max(). For several outboxes, add the label that tells them apart.
groups:
  - name: outbox
    rules:
      - alert: OutboxBacklogOld
        expr: max by (outbox_tenant, outbox_topic) (outbox_oldest_age_seconds) > 300
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Events in {{ $labels.outbox_topic }} have waited for more than 5 minutes
          action: Run `outbox doctor`.
      - alert: OutboxScheduledOverdue
        expr: max by (outbox_tenant) (outbox_scheduled_overdue_age_seconds) > 300
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Scheduled events have been due for more than 5 minutes
          action: Run `outbox doctor`.
      - alert: OutboxDeadLetters
        expr: max by (outbox_tenant, outbox_topic) (outbox_dead) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox_topic }} has {{ $value }} dead letters"
          action: Run `outbox dead list`, then retry or discard them.
      - alert: OutboxConsumerDeadLetters
        expr: max by (outbox_tenant, outbox_consumer, outbox_topic) (outbox_inbox_dead) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox_consumer }} has {{ $value }} dead letters of {{ $labels.outbox_topic }}"
          action: Run `outbox dead list` on the consumer's database, then retry or discard them.
      - alert: OutboxConsumerStuck
        expr: max by (outbox_tenant, outbox_consumer, outbox_topic) (outbox_inbox_stuck) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox_consumer }} is stuck on a message of {{ $labels.outbox_topic }}"
          action: Run `outbox consumers` on the consumer's database. It names the event, and the command that parks it.
      # A consumer with no process counts only if the relay or the monitor on its database has its broker's URL.
      - alert: OutboxConsumerBehind
        expr: max by (outbox_tenant, outbox_consumer, outbox_topic) (outbox_inbox_behind) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.outbox_consumer }} is falling behind on {{ $labels.outbox_topic }}"
          action: Run `outbox consumers --broker-url URL` on the consumer's database.
      - alert: OutboxTopicPaused
        expr: max by (outbox_tenant, outbox_topic) (outbox_paused) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The broker refuses events for {{ $labels.outbox_topic }}
          action: Run `outbox status` for the broker's reason.
      # The gauge is absent when nothing reports, or the database does not answer.
      - alert: OutboxNoRelay
        expr: (max by (outbox_tenant) (outbox_relays) == 0 unless max by (outbox_tenant) (outbox_debezium) == 1) or absent(outbox_relays)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No outbox relay is known to be running
          action: Run `outbox doctor`.
      - alert: OutboxTenantUnreadable
        expr: min by (outbox_tenant) (outbox_tenant_unreadable) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The outbox of {{ $labels.outbox_tenant }} cannot be read
          action: Run `outbox doctor --schema` on it, with the relay's role.

      - alert: OutboxOffWAL
        expr: max(outbox_off_wal) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A relay has read the table instead of the WAL for 10 minutes
          action: Run `outbox status` for the reason. Events still flow.

      # A relay drops its own slot at 1 GiB by default, so this is another's, or a frozen relay's.
      - alert: OutboxSlotLag
        expr: max by (outbox_slot) (outbox_slot_lag_bytes) > 2 * 1024^3
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The replication slot {{ $labels.outbox_slot }} holds {{ $value | humanize1024 }}B of WAL
          action: Run `outbox doctor`, before the disk fills.
