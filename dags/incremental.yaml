# Copies the new rows of a table on each working day, from a high-water mark. See docs/schedules.md.
# Needs the Secret warehouse, and there the tables events and events_copy, with the columns id and created_at.
apiVersion: dagwright.dev/v1alpha1
kind: Pipeline
metadata:
  name: incremental
spec:
  schedule:
    cron: "0 0 * * MON-FRI"
    except: {holidays: GB-ENG}
    timeZone: Europe/London
    startDate: "2024-12-20"
    endDate: "2025-01-03"
    catchup: true
  tasks:
    # This is one transaction, and it first takes out what it copies. So a retry or a backfill doubles nothing.
    - name: load
      remember: loaded
      sql:
        connection: warehouse
        query: |
          DELETE FROM events_copy WHERE id > :mark AND created_at < :until;
          WITH copied AS (
            INSERT INTO events_copy SELECT * FROM events WHERE id > :mark AND created_at < :until RETURNING id
          )
          SELECT coalesce(max(id), :mark) AS id, count(*) AS copied FROM copied;
        params:
          mark: "{{ state.loaded[0].id if state.loaded else 0 }}"
          until: "{{ data_interval_end }}"
