from airflow.hooks.base import BaseHook
from airflow.models import BaseOperator


class LoginOperator(BaseOperator):
    template_fields = ("query",)
    template_ext = (".sql",)

    def __init__(self, conn_id, query, api_key, **kwargs):
        super().__init__(**kwargs)
        self.conn_id, self.query, self.api_key = conn_id, query, api_key

    def execute(self, context):
        connection = BaseHook.get_connection(self.conn_id)
        print("logging in with", connection.password)
        return f"{connection.login}@{connection.host} {len(self.api_key)} {self.query}"
