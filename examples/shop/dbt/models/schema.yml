version: 2
sources:
  - name: shop
    schema: public
    tables:
      - name: order_lines
models:
  - name: orders
    columns:
      - name: order_id
        data_tests: [unique, not_null]
  - name: daily_sales
    columns:
      - name: revenue
        data_tests: [not_null]
