select day, order_id, country, sum(quantity * price) as amount
from {{ source('shop', 'order_lines') }}
group by day, order_id, country
