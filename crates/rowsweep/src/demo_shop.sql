-- Four years of a small shop, up to today.
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers,
  placed_at TEXT NOT NULL,
  status TEXT NOT NULL
);
CREATE TABLE order_lines (
  order_id INTEGER NOT NULL REFERENCES orders ON DELETE CASCADE,
  line INTEGER NOT NULL,
  product TEXT NOT NULL,
  quantity INTEGER NOT NULL,
  price REAL NOT NULL,
  PRIMARY KEY (order_id, line)
);
CREATE TABLE payments (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL REFERENCES orders, amount REAL NOT NULL);
CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL REFERENCES orders, reason TEXT NOT NULL);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
INSERT INTO customers SELECT i, 'Customer ' || i FROM n;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12000)
INSERT INTO orders
SELECT i, i * 7919 % 500 + 1, datetime('now', ((i - 12000) * 175) || ' minutes'), iif(i % 25 = 0, 'cancelled', 'shipped') FROM n;
WITH products(line, product, price) AS (VALUES (1, 'broom', 14.5), (2, 'dustpan', 6.25), (3, 'bucket', 4.75), (4, 'mop', 19.9))
INSERT INTO order_lines SELECT id, line, product, id * line % 3 + 1, price FROM orders, products WHERE line <= id % 4 + 1 ORDER BY 1, 2;
INSERT INTO payments (order_id, amount)
SELECT id, round(sum(quantity * price), 2) FROM orders JOIN order_lines ON order_id = id WHERE status = 'shipped' GROUP BY id;
INSERT INTO refunds (order_id, reason) SELECT id, 'damaged' FROM orders WHERE id % 97 = 0 AND status = 'shipped';

CREATE INDEX orders_placed_at ON orders (placed_at);
CREATE INDEX payments_order_id ON payments (order_id);
CREATE INDEX refunds_order_id ON refunds (order_id);
COMMIT;
