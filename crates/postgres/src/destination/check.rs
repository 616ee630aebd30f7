//! The preflight, and the SQL that satisfies it.

use wakelog_model::{Error, Finding, Result};
use wakelog_sql::checkpoint;

use super::session::Session;
use crate::connect::{Config, identifier, literal};

const OLDEST_VERSION: i32 = 14;

/// A privilege on something that does not exist is NULL.
const FACTS: &str = "SELECT current_setting('server_version_num')::int / 10000 AS version,
    current_setting('transaction_read_only')::bool AS read_only,
    current_setting('server_encoding') AS encoding,
    current_user::text AS role,
    has_database_privilege(current_database(), 'CREATE') AS creates_schemas,
    has_schema_privilege(to_regnamespace('public'), 'USAGE')
        AND has_schema_privilege(to_regnamespace('public'), 'CREATE') AS creates_in_public,
    has_schema_privilege(to_regnamespace('wakelog'), 'USAGE') AS uses_schema,
    has_schema_privilege(to_regnamespace('wakelog'), 'CREATE') AS creates_in_schema,
    (SELECT bool_and(has_table_privilege(oid, privilege))
        FROM pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
        WHERE relnamespace = to_regnamespace('wakelog') AND relname IN ('owners', 'checkpoints')) AS keeps_books";

fn grant_database(config: &Config, role: &str) -> String {
    format!("GRANT CONNECT, CREATE ON DATABASE {} TO {role};", identifier(&config.database))
}

fn grant_schema(schema: &str, role: &str) -> String {
    format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {role};")
}

pub async fn findings(config: &Config) -> Result<Vec<Finding>> {
    let mut session = Session::connect(config).await?;
    let facts = session.query(FACTS, &[]).await?.remove(0);
    let may = |what: &str| facts.get::<_, Option<bool>>(what);
    let (version, encoding): (i32, &str) = (facts.get("version"), facts.get("encoding"));
    let role = identifier(facts.get("role"));
    let denied = |what: &str, fix: String| {
        Error::blocked("permission_denied", format_args!("the role {role} cannot {what}")).with_fix(fix)
    };

    let mut findings = Vec::new();
    if version < OLDEST_VERSION {
        let error = Error::blocked("old_server", format_args!("the destination is PostgreSQL {version}"));
        findings.push(Finding::problem(error.with_fix(format_args!("use {OLDEST_VERSION} or later"))));
    }
    if facts.get("read_only") {
        let error = Error::blocked("read_only", "the destination is a standby, or read-only for this role");
        findings.push(Finding::problem(error.with_fix("connect to the primary, with a role that may write")));
    }
    if !["UTF8", "SQL_ASCII"].contains(&encoding) {
        let message =
            format!("the database's encoding is {encoding}: a character outside it stops its table");
        let error = Error::blocked("narrow_encoding", message);
        findings.push(Finding::warning(error.with_fix("deliver to a database made with ENCODING 'UTF8'")));
    }
    if may("creates_schemas") == Some(false) {
        findings.push(match may("uses_schema") {
            None => Finding::problem(denied("create schemas", grant_database(config, &role))),
            Some(_) => {
                Finding::warning(denied("create schemas, so each must exist", grant_database(config, &role)))
            }
        });
    }
    if may("creates_in_public") == Some(false) {
        findings.push(Finding::warning(denied(
            "create tables in the schema public",
            grant_schema("public", &role),
        )));
    }
    if may("uses_schema") == Some(false)
        || (may("keeps_books").is_none() && may("creates_in_schema") == Some(false))
    {
        findings.push(Finding::problem(denied("use the schema wakelog", grant_schema("wakelog", &role))));
    }
    if may("keeps_books") == Some(false) {
        let fix =
            format!("GRANT SELECT, INSERT, UPDATE, DELETE ON wakelog.owners, wakelog.checkpoints TO {role};");
        findings.push(Finding::problem(denied("write its checkpoints", fix)));
    } else if may("keeps_books") == Some(true) && may("uses_schema") == Some(true) {
        let newest = session.query("SELECT coalesce(max(format), 0) FROM wakelog.owners", &[]).await?;
        findings.extend(checkpoint::check_format(newest[0].get(0)).err().map(Finding::problem));
    }
    Ok(findings)
}

/// The grants that are missing or, if the role cannot log in yet, all that a new one needs.
pub async fn setup(config: &Config) -> String {
    let role = identifier(&config.user);
    let statements: Vec<_> = match findings(config).await {
        Ok(findings) => {
            let denied = findings.into_iter().filter(|finding| finding.error.code == "permission_denied");
            denied.filter_map(|finding| finding.error.fix).collect()
        }
        Err(_) => {
            let body = format!("BEGIN CREATE ROLE {role} LOGIN; EXCEPTION WHEN duplicate_object THEN END");
            vec![
                format!("DO {};", literal(&body)),
                "-- Give a new role the URL's password, with psql's \\password or with ALTER ROLE.".into(),
                grant_database(config, &role),
                grant_schema("public", &role),
            ]
        }
    };
    match statements.is_empty() {
        true => "-- Nothing to do: the role has all that it needs.\n".into(),
        false => format!(
            "-- Run this as an administrator, in the destination's database.\n{}\n",
            statements.join("\n")
        ),
    }
}
