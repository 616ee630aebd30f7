-- Transactions of 400 inserts, 500 updates and 100 deletes, on a table of 3,000 rows for each transaction.
-- Deletes take distinct scattered multiples of 30. Updates take scattered keys among the rest, distinct within
-- a transaction but not between them. The strides below keep keys distinct only if the number of transactions
-- has no prime factor but 2 and 5.
SET synchronous_commit=off; SET enable_seqscan=off; SET enable_bitmapscan=off; SET jit=off;
DO $$
DECLARE
  transactions CONSTANT int := :transactions;
  loaded CONSTANT int := 3000*transactions;
  doomed CONSTANT int := loaded/30;
  kept CONSTANT int := loaded-doomed;
  n int;
BEGIN FOR t IN 0..transactions-1 LOOP
  INSERT INTO orders SELECT * FROM gen(loaded+1+t*400, loaded+400+t*400);
  UPDATE orders SET status=(ARRAY['paid','packed','shipped','delivered'])[1+h(id+t,20)%4], total=total+1.25,
         qty=qty+1, paid=true, updated_at=to_timestamp(1798761600+t+(h(id,21)%1000000)/1e6::float8)
   WHERE id = ANY(ARRAY(SELECT (k/29)*30+k%29+1 FROM (
     SELECT (h(t,22)%kept + i*(1+10*(h(t,23)%(kept/10-1))))%kept k FROM generate_series(1::bigint,500) i) s));
  GET DIAGNOSTICS n=ROW_COUNT; ASSERT n=500;
  DELETE FROM orders
   WHERE id = ANY(ARRAY(SELECT 30*(1+((t*100+i)*61803)%doomed) FROM generate_series(0::bigint,99) i));
  GET DIAGNOSTICS n=ROW_COUNT; ASSERT n=100;
  COMMIT;
END LOOP; END $$;
