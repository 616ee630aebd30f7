CREATE TABLE customers(id int PRIMARY KEY, name text NOT NULL, country text NOT NULL);
CREATE TABLE orders(
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  customer_id int NOT NULL REFERENCES customers,
  status text NOT NULL DEFAULT 'new',
  total numeric(12,2) NOT NULL,
  placed_at timestamptz NOT NULL DEFAULT now());

INSERT INTO customers SELECT n, 'Customer ' || n, (ARRAY['BR','DE','IN','JP','US'])[1 + n % 5]
FROM generate_series(1, 1000) n;
INSERT INTO orders(customer_id, status, total)
SELECT 1 + n % 1000, (ARRAY['new','paid','shipped'])[1 + n % 3], 5 + random() * 200
FROM generate_series(1, 50000) n;

-- A moment of business: some orders come in, move on or are cancelled.
CREATE PROCEDURE trade() LANGUAGE sql AS $$
  INSERT INTO orders(customer_id, total) SELECT 1 + floor(random() * 1000), 5 + random() * 200
  FROM generate_series(1, 10);
  UPDATE orders SET status = CASE status WHEN 'new' THEN 'paid' ELSE 'shipped' END
  WHERE id = ANY(ARRAY(SELECT ceil(random() * 50000)::bigint FROM generate_series(1, 10)));
  DELETE FROM orders WHERE status = 'new' AND id = (SELECT ceil(random() * 50000)::bigint);
$$;
