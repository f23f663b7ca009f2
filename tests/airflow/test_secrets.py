import pytest

from dagwright.airflow.secrets import Secrets


@pytest.mark.parametrize(
    "line",
    [
        'connect(password="s3cr3t-1")',
        "API_KEY: str = 's3cr3t-1'",
        '{"client_secret": "s3cr3t-1"}',
        'os.environ["AWS_SECRET_ACCESS_KEY"] = "s3cr3t-1"',
        'Elasticsearch(basic_auth=("elastic", "s3cr3t-1"))',
        'f"postgresql://me:s3cr3t-1@{host}/db"',
        '"PGPASSWORD=s3cr3t-1 psql"',
        "  password: s3cr3t-1",
        "  X-Api-Key: s3cr3t-1",
        'os.getenv("DB_PASSWORD", "s3cr3t-1")',
        'HTTPBasicAuth("etl", "s3cr3t-1")',
        "CREATE USER etl PASSWORD 's3cr3t-1'",
        "sshpass -p s3cr3t-1 ssh host",
        "sqlplus etl/s3cr3t-1@dwh",
        '{"user": "etl", "pass": "s3cr3t-1"}',
        '"host=db user=etl password=s3cr3t-1 dbname=x"',
        '"mysql -uroot -ps3cr3t-1 shop"',
        '"curl -s -u svc:s3cr3t-1 $URL"',
        "# old password: s3cr3t-1 (gone)",
    ],
)
def test_a_secret_is_taken_out_of_a_file(line):
    secrets = Secrets()
    assert secrets.taken_out("dag.py", line) == line.replace("s3cr3t-1", "<<airflow-secrets/dag_line_1_1>>")
    assert secrets.found_in("echo s3cr3t-1") == ["s3cr3t-1"]


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ('DB_PASSWORD = "{}"', "Tr0ub4$dor9"),
        ("smtp_password = '{}'", "correct horse battery"),
        ('SECRET = "{}"', "s3cr3t-1"),
        ('{{"Authorization": "Basic {}"}}', "ZXRsOnMzY3IzdC0x"),
    ],
)
def test_so_is_one_of_another_form(line, secret):
    assert Secrets().taken_out("dag.py", line.format(secret)) == line.format("<<airflow-secrets/dag_line_1_1>>")


@pytest.mark.parametrize(
    "line",
    [
        'password = "$DB_PASSWORD"',
        "Basic authentication is off",
        "connect(password=conn.password)",
        'token="{{ var.value.token }}"',
        'f"x://me:{password}@h"',
        "PASSWORD=os.getenv('P')",
        'Variable.get("api_token", default_var="none")',
        "connect(user=user, password=password)",
    ],
)
def test_what_only_refers_to_one_stays(line):
    assert Secrets().taken_out("dag.py", line) == line
