use std::path::Path;
use std::process::Command;

use wakelog_model::{Error, Severity};
use wakelog_testkit::Snowflake;
use wakelog_testkit::conformance::destination::Change::Insert;
use wakelog_testkit::conformance::destination::{Table, owner, row};
use wakelog_testkit::tools::output;

use crate::fixture::{client, destination};

fn openssl(folder: &Path, arguments: &str) -> String {
    output(Command::new("openssl").args(arguments.split(' ')).current_dir(folder)).expect("openssl")
}

fn new_key(folder: &Path, name: &str) {
    openssl(folder, &format!("genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048 -out {name}"));
}

fn url(snowflake: &Snowflake, login: &str, parameters: &str) -> String {
    format!("{}&{parameters}", snowflake.url().replace("loader:loader", login))
}

async fn login(url: &str) -> Result<(), Error> {
    client(url).login().await?.close().await;
    Ok(())
}

async fn assert_refused(url: &str, code: &str, said: &str) {
    let error = login(url).await.expect_err("refused");
    assert!(error.code == code && !error.is_passing() && error.to_string().contains(said), "{error}");
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[tokio::test]
async fn keys_work_in_every_form_that_openssl_writes() {
    let (snowflake, folder) = (Snowflake::stand_in().await, tempfile::tempdir().expect("a folder"));
    let folder = folder.path();
    new_key(folder, "plain");
    new_key(folder, "other");
    openssl(folder, "pkcs8 -topk8 -v2 aes-256-cbc -in plain -out aes -passout pass:a+b&c");
    openssl(folder, "pkcs8 -topk8 -v2 des3 -in plain -out des -passout pass:a+b&c");
    openssl(folder, "rsa -in plain -traditional -out pkcs1");
    let plain = std::fs::read_to_string(folder.join("plain")).expect("a key");
    std::fs::write(folder.join("windows"), format!("\u{feff}{}\r\n", plain.replace('\n', " \r\n")))
        .expect("written");
    let public = openssl(folder, "pkey -in plain -pubout");
    std::fs::write(folder.join("public"), &public).expect("written");
    let public: String = public.lines().filter(|line| !line.starts_with('-')).collect();
    snowflake.sql(&format!("ALTER USER LOADER SET RSA_PUBLIC_KEY = '{public}'")).await;

    let with = |key: &str| url(&snowflake, "loader", &format!("private_key={}/{key}", folder.display()));
    for key in [
        "plain",
        "pkcs1",
        "windows",
        "aes&private_key_passphrase=a+b%26c",
        "des&private_key_passphrase=a+b%26c",
    ] {
        login(&with(key)).await.unwrap_or_else(|error| panic!("{key}: {error}"));
    }
    assert_refused(&with("other"), "login_failed", "fingerprint SHA256:").await;
    assert_refused(&with("aes"), "private_key", "private_key_passphrase").await;
    assert_refused(&with("aes&private_key_passphrase=hunter2"), "private_key", "cannot be decrypted").await;
    assert_refused(&with("public"), "private_key", "BEGIN PRIVATE KEY").await;
    assert_refused(&with("missing"), "private_key", "wakelog setup").await;
}

#[tokio::test]
async fn tokens_and_passwords_work() {
    let snowflake = Snowflake::stand_in().await;
    let made = snowflake.sql("ALTER USER LOADER ADD PROGRAMMATIC ACCESS TOKEN WAKELOG").await;
    let token = made.rows[0][1].as_str().expect("a token");
    login(&url(&snowflake, "loader", &format!("token={token}"))).await.expect("a token");
    login(snowflake.url()).await.expect("a password");
    assert_refused(&url(&snowflake, "loader", "token=hunter2"), "login_failed", "network policy").await;
    assert_refused(&url(&snowflake, "loader:hunter2", ""), "login_failed", "Incorrect username").await;
    let other_role = snowflake.url().replace("role=LOADER", "role=sysadmin");
    assert_refused(&other_role, "permission_denied", "GRANT ROLE SYSADMIN TO USER LOADER;").await;
}

#[tokio::test]
async fn the_setup_script_is_all_that_a_new_user_needs() {
    let (snowflake, folder) = (Snowflake::stand_in().await, tempfile::tempdir().expect("a folder"));
    new_key(folder.path(), "key.p8");
    let url = url(&snowflake, "new_user", &format!("private_key={}/key.p8", folder.path().display()));
    let destination = destination(&url.replace("warehouse=LOAD_WH&role=LOADER&", "")).expect("valid");
    assert_eq!(destination.check().await[0].severity, Severity::Problem);

    let script = destination.setup().await.expect("setup");
    assert!(script.contains("TYPE = SERVICE") && script.contains("XSMALL AUTO_SUSPEND = 60"), "{script}");
    for _ in 0..2 {
        snowflake.sql(&script).await;
    }
    assert_eq!(destination.check().await, []);
    let mut table = Table::simple(1, wakelog_model::layout::Mode::Append);
    table.layout.name.schema = "PUBLIC".into();
    let mut writer = destination.open(&owner(1)).await.expect("open");
    writer.commit(vec![table.load(vec![Insert(vec![row(1, "a")])])]).await.expect("commit");
    assert_eq!(snowflake.lines("SELECT * FROM PUBLIC.\"table_1_current\"").await, ["1|a"]);
}
