SELECT {% for n in range(2) %}{{ n }}, {% endfor %}'{{ ds }}'
