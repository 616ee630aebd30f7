//! The SQL for an administrator.

use wakelog_model::Result;

use crate::client::{Config, Credential, resolved, written};

pub fn grant_database(config: &Config, role: &str) -> String {
    format!("GRANT USAGE, CREATE SCHEMA ON DATABASE {} TO ROLE {role};", written(&config.database))
}

pub fn grant_schema(config: &Config, schema: &str, privileges: &str, role: &str) -> String {
    format!("GRANT USAGE, {privileges} ON SCHEMA {}.{schema} TO ROLE {role};", written(&config.database))
}

pub fn grant_warehouse(warehouse: &str, role: &str) -> String {
    format!("GRANT USAGE ON WAREHOUSE {warehouse} TO ROLE {role};")
}

/// It can be run twice, and changes no user or warehouse that exists.
pub async fn script(config: &Config) -> Result<String> {
    let [role, warehouse] =
        [&config.role, &config.warehouse].map(|name| written(name.as_deref().unwrap_or("WAKELOG")));
    let user = written(&resolved(&config.user));
    let defaults = format!("DEFAULT_ROLE = {role} DEFAULT_WAREHOUSE = {warehouse}");
    let create_user = match &config.credential {
        Credential::KeyPair(file) => {
            let key = file.public_key().await?;
            format!(
                "-- The private key is in {:?}.\n\
                 CREATE USER IF NOT EXISTS {user} TYPE = SERVICE {defaults}\n  RSA_PUBLIC_KEY = '{key}';\n\
                 -- A user that exists already keeps its key. Add this one with ALTER USER ... SET RSA_PUBLIC_KEY_2.",
                file.path
            )
        }
        _ => {
            "-- The URL has a password or a token, so its user must exist. Without either, `setup` makes a\n\
              -- service user and a key pair, which is the better way."
                .into()
        }
    };
    let statements = [
        "-- Run this in Snowflake as ACCOUNTADMIN. The database must exist.".into(),
        format!("CREATE ROLE IF NOT EXISTS {role};"),
        format!(
            "CREATE WAREHOUSE IF NOT EXISTS {warehouse}\n  WAREHOUSE_SIZE = XSMALL AUTO_SUSPEND = 60 AUTO_RESUME = TRUE \
             INITIALLY_SUSPENDED = TRUE;"
        ),
        create_user,
        format!("GRANT ROLE {role} TO USER {user};"),
        format!("GRANT ROLE {role} TO ROLE SYSADMIN;"),
        grant_warehouse(&warehouse, &role),
        grant_database(config, &role),
        "-- Repeat the next line for each other schema that exists already and is to get tables.".into(),
        grant_schema(config, "PUBLIC", "CREATE TABLE, CREATE VIEW", &role),
    ];
    Ok(statements.join("\n") + "\n")
}
