//! Parquet files by key: writer, reader, index and fold.
