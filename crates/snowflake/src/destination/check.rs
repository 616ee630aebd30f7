//! The preflight. Snowflake does not list the privileges that a role inherits, so each is tried out.
//! Nothing here needs a warehouse.

use wakelog_model::{Error, Finding, Result};
use wakelog_store::secret::random_id;

use super::books::{FILE_FORMAT, SCHEMA};
use super::setup::{grant_database, grant_schema, grant_warehouse};
use crate::client::{
    Client, Config, Folder, NO_WAREHOUSE, NOT_FOUND, PERMISSION_DENIED, Session, StagedFile, identifier,
    written,
};

/// In seconds. Snowflake bills this much for each start in any case.
const AUTO_SUSPEND: u64 = 60;
/// Starts the names of the objects that are made to try a privilege. The time and a random part follow.
const PROBE: &str = "WAKELOG_CHECK_";
/// In seconds. An older probe was left by a check that was cut short.
const PROBE_LIFE: i64 = 600;

/// A session that has its database and its warehouse.
pub async fn usable(client: &Client) -> Result<Session> {
    let session = client.login().await?;
    match lacks(&client.config, &session).into_iter().next() {
        Some(error) => {
            session.close().await;
            Err(error)
        }
        None => Ok(session),
    }
}

fn lacks(config: &Config, session: &Session) -> Vec<Error> {
    let role = written(session.role());
    let hidden = |code, kind: &str, name: &str| {
        Error::blocked(
            code,
            format_args!("the {kind} {} does not exist, or the role {role} may not use it", written(name)),
        )
    };
    let database = session.database().is_none().then(|| {
        hidden("database_unavailable", "database", &config.database).with_fix(format_args!(
            "CREATE DATABASE IF NOT EXISTS {};\n{}",
            written(&config.database),
            grant_database(config, &role)
        ))
    });
    let warehouse = session.warehouse().is_none().then(|| match &config.warehouse {
        Some(name) => {
            hidden(NO_WAREHOUSE, "warehouse", name).with_fix(grant_warehouse(&written(name), &role))
        }
        None => Error::blocked(
            NO_WAREHOUSE,
            "the URL names no warehouse, and the user has no default that it may use",
        )
        .with_fix("add warehouse=NAME to the URL"),
    });
    database.into_iter().chain(warehouse).collect()
}

pub async fn findings(client: &Client) -> Vec<Finding> {
    let session = match client.login_as_is().await {
        Ok(session) => session,
        Err(error) => return vec![Finding::problem(error)],
    };
    let findings = lacks(&client.config, &session).into_iter().map(Finding::problem).collect();
    let mut check =
        Check { config: &client.config, session: &session, role: written(session.role()), findings };
    if let Err(error) = check.everything().await {
        check.findings.push(Finding::problem(error));
    }
    session.close().await;
    check.findings
}

struct Check<'a> {
    config: &'a Config,
    session: &'a Session,
    role: String,
    findings: Vec<Finding>,
}

impl Check<'_> {
    async fn everything(&mut self) -> Result<()> {
        self.case().await?;
        if let Some(name) = self.session.warehouse() {
            self.warehouse(name).await?;
        }
        if self.session.database().is_some() {
            self.privileges().await?;
        }
        Ok(())
    }

    async fn case(&mut self) -> Result<()> {
        let rows = self.session.rows("SHOW PARAMETERS LIKE 'QUOTED_IDENTIFIERS_IGNORE_CASE'").await?;
        if rows.iter().any(|row| row.text("value").eq_ignore_ascii_case("true")) {
            let message = "QUOTED_IDENTIFIERS_IGNORE_CASE is on. wakelog turns it off for itself, but readers \
                           who have it on cannot use a table or column with a lower-case letter in its name";
            let error = Error::blocked("ignore_case", message).with_fix(
                "do not use `names: preserve`, or have readers set QUOTED_IDENTIFIERS_IGNORE_CASE = FALSE",
            );
            self.findings.push(Finding::warning(error));
            self.session.run("ALTER SESSION SET QUOTED_IDENTIFIERS_IGNORE_CASE = FALSE").await?;
        }
        Ok(())
    }

    async fn warehouse(&mut self, name: &str) -> Result<()> {
        let warehouses = self.session.rows("SHOW WAREHOUSES").await?;
        let Some(row) = warehouses.iter().find(|row| row.text("name") == name) else { return Ok(()) };
        let name = written(name);
        if row.text("auto_resume") == "false" {
            let error =
                Error::blocked(NO_WAREHOUSE, format_args!("the warehouse {name} does not resume by itself"))
                    .with_fix(format_args!("ALTER WAREHOUSE {name} SET AUTO_RESUME = TRUE;"));
            let is_stopped = row.text("state") == "SUSPENDED";
            self.findings.push(if is_stopped { Finding::problem(error) } else { Finding::warning(error) });
        }
        if !(1..=AUTO_SUSPEND).contains(&row.count("auto_suspend")) {
            let message = format!("the warehouse {name} is billed for more than a minute after each commit");
            let error = Error::blocked("warehouse_stays_on", message)
                .with_fix(format_args!("ALTER WAREHOUSE {name} SET AUTO_SUSPEND = {AUTO_SUSPEND};"));
            self.findings.push(Finding::warning(error));
        }
        Ok(())
    }

    /// Returns whether the role may run the statement.
    async fn may(&self, statement: &str) -> Result<bool> {
        match self.session.run(statement).await {
            Err(error) if error.code == PERMISSION_DENIED || error.code == NOT_FOUND => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn may_create(&self, kind: &str, name: &str, definition: &str) -> Result<bool> {
        let may = self.may(&format!("CREATE {kind} {name} {definition}")).await?;
        if may {
            self.session.run(&format!("DROP {kind} IF EXISTS {name}")).await?;
        }
        Ok(may)
    }

    fn denied(&self, what: &str, fix: String) -> Error {
        Error::blocked(PERMISSION_DENIED, format_args!("the role {} cannot {what}", self.role)).with_fix(fix)
    }

    async fn drop_old_probes(&self, database: &str, now: i64) -> Result<()> {
        for listed in ["OBJECT", "STAGE", "SCHEMA"] {
            for row in
                self.session.rows(&format!("SHOW {listed}S LIKE '{PROBE}%' IN DATABASE {database}")).await?
            {
                let made = row
                    .text("name")
                    .strip_prefix(PROBE)
                    .and_then(|rest| rest.split_once('_')?.0.parse::<i64>().ok());
                if made.is_some_and(|made| now - made > PROBE_LIFE) {
                    let kind = if listed == "OBJECT" { row.text("kind") } else { listed };
                    let parts = ["schema_name", "name"].into_iter().skip(usize::from(listed == "SCHEMA"));
                    let name: String = parts.map(|part| format!(".{}", identifier(row.text(part)))).collect();
                    self.may(&format!("DROP {kind} IF EXISTS {database}{name}")).await?;
                }
            }
        }
        Ok(())
    }

    async fn privileges(&mut self) -> Result<()> {
        let (database, now) = (identifier(&self.config.database), chrono::Utc::now().timestamp());
        self.drop_old_probes(&database, now).await?;
        let probe = format!("{PROBE}{now}_{}", &random_id()[..8]);
        let has_schema = self.may(&format!("SHOW STAGES IN SCHEMA {database}.{SCHEMA}")).await?;
        if !self.may(&format!("CREATE SCHEMA {database}.{probe}")).await? {
            let fix = grant_database(self.config, &self.role);
            self.findings.push(match has_schema {
                true => Finding::warning(self.denied("create schemas, so each must exist", fix)),
                false => Finding::problem(self.denied("create schemas", fix)),
            });
            if has_schema {
                self.bookkeeping(SCHEMA, &probe).await?;
            }
        } else {
            let outcome = self.bookkeeping(if has_schema { SCHEMA } else { &probe }, &probe).await;
            self.session.run(&format!("DROP SCHEMA IF EXISTS {database}.{probe}")).await?;
            outcome?;
        }
        // Every database is made with this schema, and PostgreSQL's default one is delivered to it.
        let public = format!("{database}.PUBLIC.{probe}");
        if !self.may_create("TABLE", &public, "(ID INT)").await?
            || !self.may_create("VIEW", &public, "AS SELECT 1 AS ID").await?
        {
            let fix = grant_schema(self.config, "PUBLIC", "CREATE TABLE, CREATE VIEW", &self.role);
            self.findings
                .push(Finding::warning(self.denied("create tables and views in the schema PUBLIC", fix)));
        }
        Ok(())
    }

    async fn bookkeeping(&mut self, schema: &str, probe: &str) -> Result<()> {
        let name = format!("{schema}.{probe}");
        let mut missing = Vec::new();
        if !self.may_create("TABLE", &name, "(ID INT)").await? {
            missing.push(("tables", "CREATE TABLE"));
        }
        if self.may(&format!("CREATE STAGE {name} {FILE_FORMAT}")).await? {
            // Files go straight to cloud storage, which a firewall may treat otherwise than Snowflake.
            let uploaded =
                Folder::new(self.session, format!("@{name}/")).put("probe", StagedFile::new("probe")).await;
            self.session.run(&format!("DROP STAGE IF EXISTS {name}")).await?;
            self.findings
                .extend(uploaded.err().map(|error| Finding::problem(error.context("uploading to a stage"))));
        } else {
            missing.push(("stages", "CREATE STAGE"));
        }
        for (objects, privilege) in missing {
            let fix = grant_schema(self.config, SCHEMA, privilege, &self.role);
            self.findings.push(Finding::problem(
                self.denied(&format!("create {objects} in the schema {SCHEMA}"), fix),
            ));
        }
        Ok(())
    }
}
