store: state
sources:
  shop:
    url: postgres://app@127.0.0.1:1/shop
    retention: 12h
    max_log_size: 2GiB
    on_gap: resync
    tables:
      - public.*
      - "!public.tmp_*"
      - name: public.users
        exclude: [password_hash, 007]
        hash: email
        key: [user_id]
        types: {balance: "decimal(18,4)"}
        backfill: false
destinations:
  lake:
    url: ./lake
  history:
    url: ./history
    from: [shop]
    schema: raw
    mode: append
    deletes: soft
    every: 5m
    schema_changes: apply
    names: preserve
    tables:
      - {name: public.orders, schema: sales, as: purchases, mode: merge, deletes: hard}
