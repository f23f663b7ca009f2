shop:
  target: warehouse
  outputs:
    warehouse:
      type: postgres
      host: "{{ env_var('WAREHOUSE_host') }}"
      port: 5432
      user: "{{ env_var('WAREHOUSE_username') }}"
      password: "{{ env_var('WAREHOUSE_password') }}"
      dbname: "{{ env_var('WAREHOUSE_database') }}"
      schema: public
