from airflow.plugins_manager import AirflowPlugin


def fiscal_year(ds):
    return f"FY{ds[2:4]}"


class Company(AirflowPlugin):
    name = "company"
    macros = (fiscal_year,)
