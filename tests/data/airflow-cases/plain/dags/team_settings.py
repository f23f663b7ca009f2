from airflow.models import Variable

SCHEMA = Variable.get("target_schema")
DSN = Variable.get("warehouse")
