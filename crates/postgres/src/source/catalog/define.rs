//! One table's columns and key, or why it cannot be captured. No I/O happens here.

use wakelog_model::source::{SourceColumn, SourceKey, SourceTable, Wanted};
use wakelog_model::{Error, Result, limits};

use super::types::Types;
use super::watch::{Attribute, Definition, Part, Spelling, Watch};
use super::{ColumnRow, Details, Key, Publication, Relation, identity};
use crate::connect::{identifier, qualified};
use crate::source::server::Server;

const LEAVE_OUT: &str = "leave it out of `tables`";

pub(super) struct Table<'a> {
    pub relation: &'a Relation,
    pub details: &'a Details,
    /// The table itself and all its partitions, by OID.
    pub parts: Vec<(&'a Relation, &'a Details)>,
    /// A table that this one is a partition of, and under whose name its changes come.
    pub taken_by: Option<&'a Relation>,
    pub wanted: Wanted,
    pub server: &'a Server,
    pub publication: &'a Publication,
}

impl Details {
    fn primary_key(&self) -> Option<&Key> {
        self.keys.iter().find(|key| key.is_primary)
    }

    /// The index whose columns an old image has, unless it has all or none.
    fn identity_key(&self) -> Option<&Key> {
        match self.identity {
            'd' => self.primary_key().filter(|key| key.is_immediate),
            'i' => self.keys.iter().find(|key| key.is_identity),
            _ => None,
        }
    }
}

impl Table<'_> {
    pub fn define(&self, types: &Types) -> Result<Definition> {
        let (streamed, left_out): (Vec<_>, Vec<_>) =
            self.details.columns.iter().partition(|column| self.is_streamed(column));
        let (mut columns, mut attributes, mut spellings) = (Vec::new(), Vec::new(), Vec::new());
        for &&ColumnRow { number, ref name, type_oid, modifier, is_nested, version, .. } in &streamed {
            let resolved = types.resolve(type_oid, modifier, is_nested)?;
            let mut items = Vec::new();
            types.spelling(type_oid, modifier, &mut items)?;
            let spelling =
                items.iter().map(|(oid, _)| *oid).max().map(|newest| Spelling::up_to(newest, &items));
            let (codec, operators) = (resolved.codec, resolved.operators);
            columns.push(SourceColumn {
                identity: number,
                name: name.clone(),
                ty: resolved.ty,
                native: resolved.native,
            });
            attributes.push(Attribute { type_oid, modifier, version, codec, spelling, operators });
            spellings.push(items);
        }
        let indices =
            |key: &Key| (0..columns.len()).filter(|at| key.columns.contains(&columns[*at].name)).collect();
        let key = match self.key() {
            Some(key) if key.is_immediate => SourceKey::Unique(indices(key)),
            Some(key) => SourceKey::Deferred(indices(key)),
            None => SourceKey::None,
        };
        let whole_old_rows = !matches!(key, SourceKey::Unique(_))
            || (self.details.identity == 'f' && self.leaves().all(|(_, leaf)| leaf.identity == 'f'));

        let member = self.publication.member(self.relation.oid);
        let watch = Watch {
            oid: self.relation.oid,
            is_partitioned: self.is_partitioned(),
            last_column: self.details.last_column,
            columns: attributes,
            parts: self.parts.iter().map(|(_, details)| part(details)).collect(),
            is_listed: member.as_ref().is_some_and(|member| member.is_listed),
            membership: member.map(|member| member.since),
        };
        let (unfit, harm) = (self.unfit(), self.harm());
        let (is_fit, harms_writers) = (unfit.is_none() && harm.is_none(), unfit.is_some() || harm.is_some());
        let mut problems: Vec<_> = unfit.or(harm).into_iter().chain(self.unreadable()).collect();
        let may_publish = self.publication.is_managed() && self.details.is_owned;
        let wants_publishing = problems.is_empty() && watch.membership.is_none() && may_publish;
        problems.extend(self.unpublished(may_publish).filter(|_| is_fit));
        Ok(Definition {
            defaulted: streamed
                .iter()
                .map(|column| self.leaves().any(|(_, leaf)| leaf.defaulted.contains(&column.name)))
                .collect(),
            spellings,
            labels: (streamed.iter().map(|column| types.labels(column.type_oid, column.modifier)))
                .collect::<Result<_>>()?,
            left_out: left_out.iter().map(|column| (column.number, column.name.clone())).collect(),
            joined_empty: (self.parts.iter().map(|(_, part)| part))
                .filter(|part| part.is_unmoved && [0, part.oid].contains(&part.file))
                .map(|part| part.oid)
                .collect(),
            wants_publishing,
            harms_writers,
            table: SourceTable {
                identity: identity(self.relation.oid),
                name: self.relation.name.clone(),
                columns,
                key,
                whole_old_rows,
                problem: problems.first().cloned(),
                watch: serde_json::to_value(&watch).map_err(Error::internal)?,
            },
            problems,
            watch,
        })
    }

    fn is_partitioned(&self) -> bool {
        self.relation.kind == 'p'
    }

    fn is_streamed(&self, column: &ColumnRow) -> bool {
        column.generated.is_empty() || (column.generated == "s" && self.publication.has_generated())
    }

    /// The relations that hold its rows.
    fn leaves(&self) -> impl Iterator<Item = (&Relation, &Details)> {
        self.parts.iter().copied().filter(|(relation, _)| relation.kind != 'p')
    }

    /// With whole old rows, a key on a column that is not streamed can be done without.
    fn key(&self) -> Option<&Key> {
        let is_sent = |key: &&Key| {
            self.details
                .columns
                .iter()
                .all(|column| self.is_streamed(column) || !key.columns.contains(&column.name))
        };
        self.details.identity_key().or(self.details.primary_key()).filter(is_sent)
    }

    /// Why no grant and no key would help.
    fn unfit(&self) -> Option<Error> {
        if let Some(whole) = self.taken_by {
            let message =
                format!("it is a partition of {}, which is captured or published as one table", whole.name);
            return Some(Error::blocked("partition_of_captured", message).with_fix(LEAVE_OUT));
        }
        if let Some((other, _)) = self.leaves().find(|(relation, _)| relation.kind != 'r') {
            let message =
                format!("{} is a view or a foreign table, whose changes are not in the WAL", other.name);
            return Some(Error::blocked("not_a_table", message).with_fix(LEAVE_OUT));
        }
        if let Some(fix) = alter_each(self.leaves().filter(|(_, leaf)| leaf.is_unlogged), "SET LOGGED") {
            let message = "it or one of its partitions is unlogged, so its changes are not in the WAL";
            return Some(Error::blocked("unlogged", message).with_fix(fix));
        }
        match self.details.columns.len() {
            0 => Some(Error::blocked("no_columns", "it has no columns").with_fix(LEAVE_OUT)),
            1..=limits::COLUMNS => None,
            count => {
                let message = format!("it has {count} columns, and the limit is {}", limits::COLUMNS);
                Some(Error::blocked("too_many_columns", message).with_fix(LEAVE_OUT))
            }
        }
    }

    /// Why updates and deletes would fail once it is published, or would not say which row they mean.
    fn harm(&self) -> Option<Error> {
        let key = self.key().filter(|key| key.is_immediate);
        let covers_key =
            |own: &Key| key.is_some_and(|key| key.columns.iter().all(|column| own.columns.contains(column)));
        let lacking = || {
            self.leaves()
                .filter(|(_, leaf)| leaf.identity != 'f' && !leaf.identity_key().is_some_and(covers_key))
        };
        let has_plain_key = key.is_some_and(|key| key.is_primary);
        let remedy = if has_plain_key { "REPLICA IDENTITY DEFAULT" } else { "REPLICA IDENTITY FULL" };
        if let Some(fix) = alter_each(lacking(), remedy) {
            let cause = match self.details.identity_key().or(self.details.primary_key()) {
                None => "it has no primary key",
                Some(key) if !key.is_immediate => "its primary key is deferrable",
                Some(_) if key.is_none() => "its key has a generated column",
                Some(_) => "its replica identity, or a partition's, does not cover its key",
            };
            let message = format!(
                "{cause}, so updates and deletes cannot be captured, and would fail if it were published"
            );
            return Some(Error::blocked("no_replica_identity", message).with_fix(fix));
        }
        if self.is_partitioned()
            && self.details.primary_key().is_none_or(|key| !key.is_immediate)
            && self.wanted != Wanted::ByName
        {
            let message = "it has no usable primary key, so each new partition would refuse updates and deletes \
                           until it is given REPLICA IDENTITY FULL";
            return Some(
                Error::blocked("keyless_partitioned", message)
                    .with_fix("add a primary key, or accept that by naming the table in `tables`"),
            );
        }
        let unsent = self.details.columns.iter().find(|column| !self.is_streamed(column))?;
        if self.server.version < 180_000 || self.leaves().all(|(_, leaf)| leaf.identity != 'f') {
            return None;
        }
        let message = format!(
            "with REPLICA IDENTITY FULL, updates would fail because generated column {} is not published",
            unsent.name
        );
        Some(Error::blocked("generated_identity", message).with_fix(match unsent.generated.as_str() {
            "s" => self.publication.alter("SET (publish_generated_columns = stored)"),
            _ => "give it a primary key and REPLICA IDENTITY DEFAULT, or make the column a stored one".into(),
        }))
    }

    fn unreadable(&self) -> impl Iterator<Item = Error> {
        let (name, role) = (&self.relation.name, identifier(&self.server.role));
        let grants = [
            (!self.details.may_enter)
                .then(|| format!("GRANT USAGE ON SCHEMA {} TO {role};", identifier(&name.schema))),
            (!self.details.may_select).then(|| format!("GRANT SELECT ON {} TO {role};", qualified(name))),
        ];
        let grants: Vec<_> = grants.into_iter().flatten().collect();
        let denied = (!grants.is_empty()).then(|| {
            Error::blocked("select_denied", format_args!("role {} may not read it", self.server.role))
                .with_fix(grants.join("\n"))
        });
        let hidden = self.details.hides_rows.then(|| {
            Error::blocked(
                "row_security",
                "row-level security would hide rows from the copy, but not from the stream",
            )
            .with_fix(format_args!("ALTER ROLE {role} BYPASSRLS;"))
        });
        denied.into_iter().chain(hidden)
    }

    fn unpublished(&self, may_publish: bool) -> Option<Error> {
        let (publication, table) = (self.publication, [&self.relation.name]);
        let name = &publication.name;
        match publication.member(self.relation.oid) {
            _ if self.is_partitioned() && !publication.is_via_root() => Some(
                Error::blocked(
                    "publication_by_partition",
                    format_args!("publication {name} sends each partition apart"),
                )
                .with_fix(publication.alter("SET (publish_via_partition_root = true)")),
            ),
            Some(member) if member.is_filtered => Some(
                Error::blocked(
                    "publication_filtered",
                    format_args!("publication {name} has a row filter or a column list for it"),
                )
                .with_fix(format_args!(
                    "{}\n{}",
                    publication.change("DROP", table),
                    publication.change("ADD", table)
                )),
            ),
            None if !may_publish => Some(
                Error::blocked(
                    "not_published",
                    format_args!("it is not in publication {name}, and only an owner of both can add it"),
                )
                .with_fix(publication.change("ADD", table)),
            ),
            _ => None,
        }
    }
}

fn part(details: &Details) -> Part {
    let key = details.identity_key().map(|key| key.columns.len());
    Part {
        oid: details.oid,
        file: details.file,
        columns: details.columns_version,
        attached: details.attached,
        identity: format!("{}{}", details.identity, key.unwrap_or(0)),
    }
}

fn alter_each<'a>(tables: impl Iterator<Item = (&'a Relation, &'a Details)>, how: &str) -> Option<String> {
    let statements: Vec<_> =
        tables.map(|(table, _)| format!("ALTER TABLE {} {how};", qualified(&table.name))).collect();
    (!statements.is_empty()).then(|| statements.join("\n"))
}
