//! Reads the catalog in one snapshot, and says which tables are in scope and how each stands.

mod define;
mod publication;
mod types;
mod watch;

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use wakelog_model::source::{Scope, TableIdentity, Wanted};
use wakelog_model::{Error, Result, TableName, limits};

pub use self::publication::Publication;
use self::types::Types;
pub use self::types::{Labels, built_in};
pub use self::watch::{Attribute, Definition, Watch};
use super::link::{oids, query, select};
use super::server::Server;
use crate::connect::Wire;

/// Differs whenever something that [`Catalog::load`] reads may have changed. Temporary tables, which
/// some applications make all the time, do not count.
const FINGERPRINT: &str = "
    WITH tables AS (SELECT oid, xmin FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'c') AND relpersistence <> 't')
    SELECT concat_ws(' ', count(*), sum(xmin::text::int8), (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user))
    FROM (
        SELECT xmin FROM tables
        UNION ALL SELECT xmin FROM pg_attribute WHERE attnum > 0 AND attrelid IN (SELECT oid FROM tables)
        UNION ALL SELECT xmin FROM pg_index WHERE (indisprimary OR indisreplident) AND indrelid IN (SELECT oid FROM tables)
        UNION ALL SELECT xmin FROM pg_type WHERE oid >= 16384 AND typrelid = 0 AND typelem = 0
        UNION ALL SELECT xmin FROM pg_namespace WHERE nspname NOT LIKE 'pg\\_%'
        UNION ALL SELECT xmin FROM pg_inherits
        UNION ALL SELECT xmin FROM pg_enum
        UNION ALL SELECT xmin FROM pg_auth_members
        UNION ALL SELECT xmin FROM pg_publication
        UNION ALL SELECT xmin FROM pg_publication_rel
        $schemas
    ) entries";

const RELATIONS: &str = "
    SELECT c.oid::int8, nspname AS schema, relname AS name, relkind AS kind, i.inhparent::int8 AS parent,
        c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e') AS is_extensions,
        c.oid IN (SELECT indrelid FROM pg_index JOIN pg_class x ON x.oid = indexrelid
                  WHERE x.relname LIKE 'wakelog\\_key\\_%') AS is_delivered
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_inherits i ON relispartition AND inhrelid = c.oid
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'f', 'v', 'm') AND relpersistence <> 't' AND nspname <> 'information_schema'";

/// A partition that was created as one still has a column from the very command that made its row
/// type: ATTACH PARTITION writes every column's row again.
const DETAILS: &str = "
    SELECT c.oid::int8, relfilenode::int8 AS file, relnatts AS last_column, relreplident AS identity,
        relpersistence = 'u' AND relkind = 'r' AS is_unlogged,
        (SELECT xmin::text::int8 FROM pg_inherits WHERE relispartition AND inhrelid = c.oid) AS attached,
        pg_has_role(relowner, 'USAGE') IS TRUE AS is_owned,
        has_table_privilege(c.oid, 'SELECT') IS NOT FALSE AS may_select,
        has_schema_privilege(relnamespace, 'USAGE') IS NOT FALSE AS may_enter,
        relrowsecurity AND row_security_active(c.oid) AS hides_rows,
        a.*,
        ARRAY(SELECT json_build_object('is_primary', indisprimary, 'is_identity', indisreplident, 'is_immediate', indimmediate,
                  'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid
                                   AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1]) ORDER BY attname))
              FROM pg_index WHERE indrelid = c.oid AND (indisprimary OR indisreplident) AND (indisvalid OR relkind = 'p')
        ) AS keys
    FROM pg_class c LEFT JOIN pg_type t ON t.oid = reltype, LATERAL (
        SELECT coalesce(sum(a.xmin::text::int8), 0) AS columns_version,
            coalesce(array_agg(attname) FILTER (WHERE atthasmissing), '{}') AS defaulted,
            bool_or(a.xmin = t.xmin AND a.cmin = t.cmin) IS TRUE AS is_unmoved,
            coalesce(json_agg(json_build_array(attnum, attname, atttypid::int8, atttypmod, attndims > 1,
                                               attgenerated, a.xmin::text::int8) ORDER BY attnum)
                     FILTER (WHERE NOT attisdropped AND c.oid = ANY($tables)), '[]') AS columns
        FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0
    ) a
    WHERE c.oid = ANY($parts)";

#[derive(Deserialize)]
struct Relation {
    oid: u32,
    #[serde(flatten)]
    name: TableName,
    kind: char,
    parent: Option<u32>,
    is_extensions: bool,
    is_delivered: bool,
}

#[derive(Deserialize)]
struct Details {
    oid: u32,
    file: u32,
    last_column: u32,
    identity: char,
    is_unlogged: bool,
    attached: Option<u32>,
    is_owned: bool,
    may_select: bool,
    may_enter: bool,
    hides_rows: bool,
    columns_version: u64,
    defaulted: Vec<String>,
    is_unmoved: bool,
    columns: Vec<ColumnRow>,
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct ColumnRow {
    number: u32,
    name: String,
    type_oid: u32,
    modifier: i32,
    is_nested: bool,
    /// Empty, `s` for stored or `v` for virtual.
    generated: String,
    version: u32,
}

#[derive(Deserialize)]
struct Key {
    is_primary: bool,
    is_identity: bool,
    is_immediate: bool,
    columns: Vec<String>,
}

pub struct Catalog {
    pub publication: Publication,
    /// In scope, by name.
    pub definitions: Vec<Definition>,
    relations: BTreeMap<u32, Relation>,
}

pub fn identity(oid: u32) -> TableIdentity {
    TableIdentity(oid.to_string().into())
}

pub fn fingerprint(server: &Server) -> String {
    let schemas = "UNION ALL SELECT xmin FROM pg_publication_namespace";
    FINGERPRINT.replace("$schemas", if server.version >= 150_000 { schemas } else { "" })
}

impl Catalog {
    /// `is_given` says that the URL names the publication.
    pub async fn load(
        wire: &mut Wire,
        server: &Server,
        scope: &dyn Scope,
        publication: &str,
        is_given: bool,
    ) -> Result<Self> {
        query(wire, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let publication = Publication::load(wire, server, publication, is_given).await?;
        let relations =
            select::<Relation>(wire, RELATIONS).await?.into_iter().map(|relation| (relation.oid, relation));
        let mut catalog = Self { publication, definitions: Vec::new(), relations: relations.collect() };

        let chosen =
            catalog.relations.values().map(|relation| (relation, catalog.wants(relation, server, scope)));
        let chosen: Vec<_> = chosen.filter(|(_, wanted)| *wanted != Wanted::No).collect();
        if chosen.len() > limits::TABLES {
            let message =
                format!("{} tables are selected, and the limit is {}", chosen.len(), limits::TABLES);
            return Err(Error::blocked("too_many_tables", message)
                .with_fix("narrow `tables`, or divide them among several sources"));
        }
        let mut parts: HashMap<_, _> =
            chosen.iter().map(|(relation, _)| (relation.oid, Vec::new())).collect();
        for relation in catalog.relations.values() {
            for whole in catalog.lineage(relation) {
                parts.entry(whole.oid).and_modify(|parts| parts.push(relation));
            }
        }
        let tables: Vec<_> = parts.keys().copied().collect();
        let sql = DETAILS.replace("$tables", &oids(tables.iter().copied()));
        let sql = sql.replace("$parts", &oids(parts.values().flatten().map(|part| part.oid)));
        let details: HashMap<_, _> =
            select::<Details>(wire, &sql).await?.into_iter().map(|found| (found.oid, found)).collect();
        let types = Types::load(wire, &tables, server.money_scale).await?;
        query(wire, "COMMIT").await?;

        let publication = &catalog.publication;
        let definitions = chosen.into_iter().map(|(relation, wanted)| {
            let is_taken =
                |whole: &&Relation| parts.contains_key(&whole.oid) || publication.speaks_for(whole.oid);
            define::Table {
                relation,
                details: &details[&relation.oid],
                parts: parts[&relation.oid].iter().map(|part| (*part, &details[&part.oid])).collect(),
                taken_by: catalog.lineage(relation).skip(1).find(is_taken),
                wanted,
                server,
                publication,
            }
            .define(&types)
        });
        catalog.definitions = definitions.collect::<Result<_>>()?;
        catalog.definitions.sort_by(|a, b| a.table.name.cmp(&b.table.name));
        Ok(catalog)
    }

    /// The present name of a table, whether or not it is in scope.
    pub fn name(&self, oid: u32) -> Option<&TableName> {
        self.relations.get(&oid).map(|relation| &relation.name)
    }

    /// The relation, then each that it is a partition of.
    fn lineage<'a>(&'a self, relation: &'a Relation) -> impl Iterator<Item = &'a Relation> {
        std::iter::successors(Some(relation), |relation| self.relations.get(&relation.parent?))
    }

    fn wants(&self, relation: &Relation, server: &Server, scope: &dyn Scope) -> Wanted {
        if relation.is_delivered || relation.name.schema == crate::destination::SCHEMA {
            return Wanted::No;
        }
        match scope.wants(&identity(relation.oid), &relation.name) {
            Wanted::ByName => Wanted::ByName,
            // A pattern must not bring in, piece by piece, a partitioned table that was left out.
            _ if relation.parent.is_some() || !matches!(relation.kind, 'r' | 'p') => Wanted::No,
            Wanted::ByDefault
                if self.publication.is_given && self.publication.member(relation.oid).is_none() =>
            {
                Wanted::No
            }
            Wanted::ByDefault if relation.is_extensions || server.provider.owns(&relation.name.schema) => {
                Wanted::No
            }
            wanted => wanted,
        }
    }
}
