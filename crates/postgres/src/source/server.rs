//! What kind of server this is, and whether it and the role allow capture at all.

use serde::Deserialize;
use wakelog_model::{Error, Result};

use super::link::select;
use crate::connect::{Config, Wire, identifier};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Rds,
    CloudSql,
    Supabase,
    Neon,
    Other,
}

impl Provider {
    /// For when the server cannot be asked.
    pub fn by_host(config: &Config) -> Self {
        match config.host().0.to_ascii_lowercase() {
            host if host.ends_with(".rds.amazonaws.com") => Self::Rds,
            host if host.starts_with("/cloudsql/") => Self::CloudSql,
            host if host.ends_with(".supabase.co") || host.ends_with(".supabase.com") => Self::Supabase,
            host if host.ends_with(".neon.tech") => Self::Neon,
            _ => Self::Other,
        }
    }

    pub fn owns(self, schema: &str) -> bool {
        let schemas = match self {
            Self::Rds => "rdsadmin rds_tools aws_commons aws_lambda aws_s3 apg_plan_mgmt",
            Self::CloudSql => "google_ml google_vacuum_mgmt google_db_advisor google_insights",
            Self::Supabase => {
                "auth storage realtime _realtime _analytics supabase_functions supabase_migrations extensions \
                 graphql graphql_public pgbouncer pgsodium pgsodium_masks vault net cron"
            }
            Self::Neon => "neon neon_auth neon_migration",
            Self::Other => return false,
        };
        schemas.split(' ').any(|own| own == schema)
    }

    /// What to do by hand before or after [`Provider::wal_level_sql`].
    pub fn wal_level_steps(self) -> &'static str {
        match self {
            Self::Rds => "set rds.logical_replication = 1 in the parameter group, then reboot the instance",
            Self::CloudSql => "set the flag cloudsql.logical_decoding = on, which restarts the instance",
            Self::Neon => "enable Logical Replication in the project's settings in the Neon console",
            Self::Supabase | Self::Other => "restart the server after this",
        }
    }

    pub fn wal_level_sql(self) -> Option<&'static str> {
        matches!(self, Self::Supabase | Self::Other).then_some("ALTER SYSTEM SET wal_level = logical;")
    }

    pub fn grant_replication(self, role: &str) -> String {
        match self {
            Self::Rds => format!("GRANT rds_replication TO {};", identifier(role)),
            Self::Neon => format!("GRANT neon_superuser TO {};", identifier(role)),
            _ => format!("ALTER ROLE {} REPLICATION;", identifier(role)),
        }
    }

    pub fn set(self, setting: &str, value: &str) -> String {
        match self {
            Self::Other => format!("ALTER SYSTEM SET {setting} = '{value}'; SELECT pg_reload_conf();"),
            _ => format!("set {setting} to {value} in the provider's database settings"),
        }
    }
}

#[derive(Clone, Deserialize)]
pub struct Server {
    /// As in `server_version_num`.
    pub version: u32,
    pub provider: Provider,
    pub role: String,
    pub process: u32,
    pub is_logical: bool,
    pub is_standby: bool,
    pub may_replicate: bool,
    pub may_mark: bool,
    pub may_create: bool,
    pub slots: u32,
    pub used_slots: u32,
    pub keeps_any_wal: bool,
    pub synchronous_standbys: String,
    pub sender_timeout_ms: u64,
    pub money_scale: u8,
}

const FACTS: &str = "
    SELECT current_setting('server_version_num')::int AS version,
        CASE WHEN to_regrole('supabase_admin') IS NOT NULL THEN 'supabase'
             WHEN to_regrole('neon_superuser') IS NOT NULL THEN 'neon'
             WHEN to_regrole('rds_superuser') IS NOT NULL THEN 'rds'
             WHEN to_regrole('cloudsqlsuperuser') IS NOT NULL THEN 'cloud_sql' ELSE 'other' END AS provider,
        rolname AS role, pg_backend_pid() AS process,
        current_setting('wal_level') = 'logical' AS is_logical, pg_is_in_recovery() AS is_standby,
        rolsuper OR rolreplication OR EXISTS (
            SELECT FROM pg_roles granted
            WHERE granted.rolname IN ('rds_replication', 'neon_superuser') AND pg_has_role(granted.oid, 'MEMBER')
        ) AS may_replicate,
        (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc
         WHERE proname = 'pg_logical_emit_message') AS may_mark,
        has_database_privilege(current_database(), 'CREATE') AS may_create,
        current_setting('max_replication_slots')::int AS slots,
        (SELECT count(*) FROM pg_replication_slots) AS used_slots,
        coalesce(current_setting('max_slot_wal_keep_size', true), '-1') = '-1' AS keeps_any_wal,
        current_setting('synchronous_standby_names') AS synchronous_standbys,
        (extract(epoch FROM current_setting('wal_sender_timeout')::interval) * 1000)::int8 AS sender_timeout_ms,
        current_setting('wakelog.money_scale')::int AS money_scale
    FROM pg_roles WHERE rolname = current_user";

impl Server {
    pub async fn read(wire: &mut Wire) -> Result<Self> {
        let server: Self =
            select(wire, FACTS).await?.pop().ok_or_else(|| Error::internal("the role is gone"))?;
        match server.version / 10_000 {
            14.. => Ok(server),
            major => Err(Error::blocked("server_too_old", format_args!("this is PostgreSQL {major}"))
                .with_fix("upgrade it to 14 or newer")),
        }
    }

    /// What keeps every table from being captured.
    pub fn problems(&self) -> Vec<Error> {
        let (mut problems, provider) = (Vec::new(), self.provider);
        if self.is_standby {
            problems.push(
                Error::blocked("standby", "the server is a standby, and changes are read from a primary")
                    .with_fix("use the primary's address in the URL"),
            );
        }
        if !self.is_logical {
            let fix = match provider.wal_level_sql() {
                Some(sql) => format!("{sql} -- {}", provider.wal_level_steps()),
                None => provider.wal_level_steps().to_owned(),
            };
            problems
                .push(Error::blocked("wal_level", "the server's wal_level is not `logical`").with_fix(fix));
        }
        if !self.may_replicate {
            let message = format!("role {} may not use replication", self.role);
            problems.push(
                Error::blocked("replication_denied", message)
                    .with_fix(provider.grant_replication(&self.role)),
            );
        }
        if !self.may_mark {
            let message = format!("role {} may not call pg_logical_emit_message", self.role);
            problems.push(Error::blocked("permission_denied", message).with_fix(self.grant_marks()));
        }
        problems
    }

    pub fn grant_marks(&self) -> String {
        let flush = if self.version >= 170_000 { ", boolean" } else { "" };
        let forms = ["text", "bytea"]
            .map(|content| format!("pg_logical_emit_message(boolean, text, {content}{flush})"));
        format!("GRANT EXECUTE ON FUNCTION {} TO {};", forms.join(", "), identifier(&self.role))
    }
}

/// Refuses the addresses at which providers run their poolers, none of which passes replication on.
pub fn refuse_pooler(config: &Config) -> Result<()> {
    let (host, port) = config.host();
    match Provider::by_host(config) {
        Provider::Neon if host.contains("-pooler.") => {
            Err(pooler().with_fix("remove `-pooler` from the host name"))
        }
        Provider::Supabase if host.contains(".pooler.") || port == 6543 => {
            Err(pooler().with_fix("use the direct connection, db.PROJECT.supabase.co:5432"))
        }
        Provider::Rds if host.contains(".proxy-") => {
            Err(pooler().with_fix("use the instance's or the cluster's own endpoint in place of RDS Proxy"))
        }
        _ if config.parameter("pgbouncer") == Some("true") => Err(pooler()),
        _ => Ok(()),
    }
}

pub fn pooler() -> Error {
    Error::blocked("pooler", "the URL leads to a connection pooler, and capture needs sessions of its own")
        .with_fix("use the database's direct URL")
}
