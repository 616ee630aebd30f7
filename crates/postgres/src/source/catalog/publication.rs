//! A publication as it stands, and the statements that change it.

use std::collections::HashMap;

use serde::Deserialize;
use wakelog_model::{Error, Result, TableName};

use crate::connect::{Wire, identifier, literal, qualified};
use crate::source::link::select;
use crate::source::server::Server;

/// Columns that only newer versions have are read through JSON.
const SETTINGS: &str = "
    SELECT oid::int8, xmin::text::int8 AS version, puballtables AS has_all, pubviaroot AS via_root,
        pubinsert AND pubupdate AND pubdelete AND pubtruncate AS is_complete,
        (to_json(p) ->> 'pubgencols' = 's') IS TRUE AS has_generated, pg_has_role(pubowner, 'USAGE') AS is_owned
    FROM pg_publication p WHERE pubname = ";

const LISTED: &str = "
    SELECT prrelid::int8 AS table, oid::text AS since, true AS is_listed,
        coalesce(to_json(r) ->> 'prqual', to_json(r) ->> 'prattrs') IS NOT NULL AS is_filtered
    FROM pg_publication_rel r WHERE prpubid = ";

const BY_SCHEMA: &str = "
    SELECT objid::int8, concat(n.oid, '.', d.xmin), false, false FROM pg_publication_namespace n
    JOIN pg_depend d ON refclassid = 'pg_namespace'::regclass AND refobjid = pnnspid AND classid = 'pg_class'::regclass
    WHERE pnpubid = ";

#[derive(Deserialize)]
pub struct Settings {
    pub oid: u32,
    version: u32,
    has_all: bool,
    via_root: bool,
    is_complete: bool,
    has_generated: bool,
    is_owned: bool,
}

#[derive(Clone, Default, Deserialize)]
pub struct Member {
    table: u32,
    /// Differs each time that the table joins.
    pub since: String,
    pub is_listed: bool,
    pub is_filtered: bool,
}

pub struct Publication {
    pub name: String,
    pub is_given: bool,
    /// `None` if it does not exist.
    pub settings: Option<Settings>,
    members: HashMap<u32, Member>,
    can_generate: bool,
    may_create: bool,
}

impl Publication {
    pub async fn load(wire: &mut Wire, server: &Server, name: &str, is_given: bool) -> Result<Self> {
        let settings = select::<Settings>(wire, &format!("{SETTINGS}{}", literal(name))).await?.pop();
        let mut members = Vec::<Member>::new();
        if let Some(Settings { oid, .. }) = settings {
            let by_schema =
                if server.version >= 150_000 { format!("UNION ALL {BY_SCHEMA}{oid}") } else { String::new() };
            members = select(wire, &format!("{LISTED}{oid} {by_schema} ORDER BY is_listed")).await?;
        }
        Ok(Self {
            name: name.to_owned(),
            is_given,
            settings,
            members: members.into_iter().map(|member| (member.table, member)).collect(),
            can_generate: server.version >= 180_000,
            may_create: server.may_create,
        })
    }

    pub fn member(&self, table: u32) -> Option<Member> {
        let settings = self.settings.as_ref()?;
        let member = self.members.get(&table).cloned().or_else(|| settings.has_all.then(Member::default))?;
        Some(Member { since: format!("{}.{}", settings.version, member.since), ..member })
    }

    pub fn listed(&self) -> impl Iterator<Item = u32> {
        self.members.values().filter(|member| member.is_listed).map(|member| member.table)
    }

    /// Whether the changes of this table's partitions come under its name.
    pub fn speaks_for(&self, table: u32) -> bool {
        self.is_via_root() && self.member(table).is_some()
    }

    pub fn is_via_root(&self) -> bool {
        self.settings.as_ref().is_none_or(|settings| settings.via_root)
    }

    pub fn has_generated(&self) -> bool {
        self.settings.as_ref().map_or(self.can_generate, |settings| settings.has_generated)
    }

    /// Whether wakelog makes it and keeps its list of tables.
    pub fn is_managed(&self) -> bool {
        !self.is_given
            && self
                .settings
                .as_ref()
                .map_or(self.may_create, |settings| settings.is_owned && !settings.has_all)
    }

    /// What keeps it from serving any table.
    pub fn problem(&self) -> Option<Error> {
        let name = &self.name;
        match &self.settings {
            Some(settings) if !settings.is_complete => Some(
                Error::blocked(
                    "publication_partial",
                    format_args!("publication {name} leaves out some kinds of change"),
                )
                .with_fix(self.alter("SET (publish = 'insert, update, delete, truncate')")),
            ),
            None if self.is_given => Some(
                Error::blocked("publication_missing", format_args!("publication {name} does not exist"))
                    .with_fix(self.create()),
            ),
            None if !self.may_create => Some(
                Error::blocked(
                    "publication_missing",
                    format_args!("the role may not create publication {name}"),
                )
                .with_fix(self.create()),
            ),
            _ => None,
        }
    }

    pub fn create(&self) -> String {
        let generated = if self.can_generate { ", publish_generated_columns = stored" } else { "" };
        format!(
            "CREATE PUBLICATION {} WITH (publish_via_partition_root = true{generated});",
            identifier(&self.name)
        )
    }

    /// For an administrator, where the role would have made it and goes on adding its own tables.
    pub fn create_for(&self, role: &str) -> [String; 2] {
        [self.create(), self.alter(&format!("OWNER TO {}", identifier(role)))]
    }

    pub fn alter(&self, how: &str) -> String {
        format!("ALTER PUBLICATION {} {how};", identifier(&self.name))
    }

    /// `verb` is ADD or DROP. Without ONLY, tables that inherit would come along.
    pub fn change<'a>(&self, verb: &str, tables: impl IntoIterator<Item = &'a TableName>) -> String {
        let tables: Vec<_> = tables.into_iter().map(|table| format!("ONLY {}", qualified(table))).collect();
        self.alter(&format!("{verb} TABLE {}", tables.join(", ")))
    }
}
