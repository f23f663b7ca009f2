"""dags/trading.yaml and dags/trading-other-exchanges.yaml, as one loop. The awk programs are in trading/."""

from dagwright import Bash, Notify, Pipeline

EXTRACT = """\
seed=$(echo "$EXCHANGE {{ ds }}" | cksum | cut -c1-8)
awk -v seed="$seed" -v day={{ ds }} -f trades.awk > "$DAGWRIGHT_OUTPUT"
"""
TRANSFORM = """\
set -o pipefail
echo "$TRADES" | awk -F, -f bars.awk | sort | tee "$DAGWRIGHT_OUTPUT"
"""
LOAD = """\
file="${WAREHOUSE:-warehouse}/$EXCHANGE/{{ ds }}.csv"
mkdir -p "$(dirname "$file")"
printf 'symbol,open,high,low,close,volume,vwap\\n%s\\n' "$BARS" > "$file.new"
mv "$file.new" "$file"
echo "$EXCHANGE/{{ ds }}.csv $(cksum < "$file")" | tee "$DAGWRIGHT_OUTPUT"
"""

alert = Notify(
    connection="slack",
    title="{{ pipeline }}: {{ task }} failed for {{ ds }}",
    message="Attempt {{ attempt }}: {{ error }}\n{{ run_url }}",
)

for exchange, minute in {"london": 15, "frankfurt": 20, "paris": 25}.items():
    with Pipeline(
        f"trading-{exchange}",
        schedule={"cron": f"{minute} 0 * * *", "start_date": "2018-09-27", "end_date": "2018-10-03", "catchup": True},
        max_active_runs=1,
        max_active_tasks=1,
        files="trading",
        defaults={
            "depends_on_past": True,
            "wait_for_downstream": True,
            "retries": 1,
            "retry_delay": "10s",
            "env": {"EXCHANGE": exchange},
            "callbacks": {"failure": alert},
        },
    ):
        trades = Bash("extract", script=EXTRACT)
        bars = Bash("transform", script=TRANSFORM, env={"TRADES": trades})
        Bash("load", script=LOAD, env={"BARS": bars})
