//! The stand-in is as harsh as Snowflake's documentation says, or the other tests would prove little.

use wakelog_testkit::Snowflake;
use wakelog_testkit::snowflake::run;

#[tokio::test]
async fn keys_are_not_enforced_and_transactions_are_fragile() {
    let snowflake = Snowflake::stand_in().await;
    let sql = async |sql: &str| run(snowflake.url(), sql).await;
    let committed = async || snowflake.lines("SELECT N FROM T ORDER BY N").await.concat();
    let merge = "MERGE INTO T USING (SELECT 1 AS N UNION ALL SELECT 1) AS S ON T.N = S.N \
                 WHEN MATCHED THEN UPDATE SET N = S.N WHEN NOT MATCHED THEN INSERT (N) VALUES (S.N)";
    sql(&format!("CREATE TABLE T (N INT NOT NULL PRIMARY KEY); {merge}")).await.expect("two rows");
    assert_eq!(committed().await, "11");
    assert!(sql(merge).await.expect_err("ambiguous").starts_with("100090"));

    sql("BEGIN; INSERT INTO T VALUES (2); INSERT INTO T VALUES (NULL)").await.expect_err("a NULL");
    assert_eq!(committed().await, "11");
    sql("COMMIT").await.expect("still open");
    assert_eq!(committed().await, "112");
    sql("BEGIN; INSERT INTO T VALUES (3); CREATE TABLE U (N INT); ROLLBACK").await.expect("DDL");
    assert_eq!(committed().await, "1123");
    assert!(sql("SELECT \"n\" FROM T").await.expect_err("another name").starts_with("000904"));

    snowflake.sql("CREATE TABLE THEIRS (N INT)").await;
    assert!(sql("SELECT * FROM THEIRS").await.expect_err("hidden").starts_with("002003"));
    snowflake.sql("GRANT SELECT ON TABLE THEIRS TO ROLE LOADER").await;
    assert!(sql("DELETE FROM THEIRS").await.expect_err("read only").starts_with("003001"));
}

#[tokio::test]
async fn load_history_goes_by_checksum() {
    let (snowflake, folder) = (Snowflake::stand_in().await, tempfile::tempdir().expect("a folder"));
    let texts = std::sync::Arc::new(arrow::array::StringArray::from(vec!["\\N"]));
    let batch = arrow::array::RecordBatch::try_from_iter([("S", texts as _)]).expect("a batch");
    let path = folder.path().join("rows.parquet");
    let file = std::fs::File::create(&path).expect("a file");
    let mut writer = parquet::arrow::ArrowWriter::try_new(file, batch.schema(), None).expect("a writer");
    writer.write(&batch).and_then(|()| writer.close()).expect("written");

    let put = format!("PUT 'file://{}' @FILES AUTO_COMPRESS = FALSE OVERWRITE = TRUE", path.display());
    let copy = "COPY INTO T FROM @FILES MATCH_BY_COLUMN_NAME = CASE_SENSITIVE";
    let count = "SELECT COUNT(*), COUNT(S) FROM T";
    snowflake.sql("CREATE TABLE T (S TEXT); CREATE STAGE FILES FILE_FORMAT = (TYPE = PARQUET)").await;
    assert_eq!(snowflake.lines(&format!("{put}; {copy}; {copy}; {count}")).await, ["1|0"]);
    // Each upload is encrypted with another key.
    assert_eq!(snowflake.lines(&format!("{put}; {copy}; {count}")).await, ["2|0"]);
}
