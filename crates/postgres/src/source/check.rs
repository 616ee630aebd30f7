//! The preflight check, and the SQL that an administrator runs to pass it.

use std::collections::HashSet;

use wakelog_model::source::{Context, SourceTable};
use wakelog_model::{Error, Finding, Result, Type};

use super::catalog::{Catalog, Definition};
use super::link;
use super::names::Names;
use super::server::{self, Provider, Server};
use super::slot::{self, Bookmark, Sender, Slot};
use super::values::Codec;
use crate::connect::{Config, Purpose, Wire, identifier};

/// What the server looks like for one source.
struct Survey {
    wire: Wire,
    server: Server,
    names: Names,
    catalog: Catalog,
}

impl Survey {
    async fn take(config: &Config, context: &Context) -> Result<Self> {
        server::refuse_pooler(config)?;
        let mut wire = link::connect(config, Purpose::Queries).await?;
        let (server, names) =
            (Server::read(&mut wire).await?, Names::find(&mut wire, config, context).await?);
        let catalog = Catalog::load(
            &mut wire,
            &server,
            &*context.scope,
            &names.publication,
            names.publication_is_given,
        )
        .await?;
        Ok(Self { wire, server, names, catalog })
    }

    /// One statement for each table would bury the other findings, so these go together.
    fn unpublished(&self) -> Option<String> {
        let lacks = |definition: &&Definition| {
            definition.problems.iter().any(|problem| problem.code == "not_published")
        };
        let tables: Vec<_> =
            self.catalog.definitions.iter().filter(lacks).map(|definition| &definition.table.name).collect();
        (!tables.is_empty()).then(|| self.catalog.publication.change("ADD", tables))
    }

    /// Whether the slot can be used, or made.
    async fn try_slot(&mut self, config: &Config, context: &Context) -> Result<()> {
        let name = &self.names.slot;
        let slot = if context.temporary { None } else { Slot::find(&mut self.wire, name).await? };
        if let Some(cursor) = &context.cursor {
            let bookmark = Bookmark::of(cursor)?;
            // A running process may have moved the slot since the cursor was read.
            let position = slot
                .as_ref()
                .filter(|slot| slot.holder.is_some())
                .map_or(bookmark.position, |slot| slot.confirmed);
            let mut sender = Sender::connect(config).await?;
            let follows = sender.follows(&bookmark).await;
            link::close(sender.wire).await;
            follows?;
            Slot::continues(slot, name, &Bookmark { position, ..bookmark.clone() })?;
            return match &self.catalog.publication.settings {
                Some(settings) if settings.oid == bookmark.publication => Ok(()),
                _ => Err(slot::publication_lost(&self.names.publication)),
            };
        }
        match slot {
            Some(slot) if self.names.slot_is_given => {
                slot.usable()?;
                slot.holder
                    .filter(|_| !context.claimed)
                    .map_or(Ok(()), |holder| Err(slot::in_use(name, holder)))
            }
            Some(_) if !context.claimed => {
                let message = format!(
                    "slot {name} exists, but this store has no log for it: it belongs to another store, or to one that was deleted"
                );
                Err(Error::blocked("slot_taken", message)
                    .with_fix("use that store, or give this source another name; if the store is gone, `wakelog remove URL` drops the slot"))
            }
            None if self.names.slot_is_given && !context.temporary => Err(slot::given_is_missing(name)),
            None if self.server.used_slots >= self.server.slots => Err(slot::none_free(&self.server)),
            _ => Ok(()),
        }
    }

    fn warnings(&self, context: &Context) -> Vec<Error> {
        let (server, mut warnings) = (&self.server, Vec::new());
        if server.keeps_any_wal && !context.temporary {
            let message = "max_slot_wal_keep_size is unlimited: while wakelog is stopped, its slot keeps WAL until the disk is full";
            warnings.push(
                Error::blocked("wal_unlimited", message)
                    .with_fix(server.provider.set("max_slot_wal_keep_size", "50GB")),
            );
        }
        if server.synchronous_standbys.contains('*') {
            warnings.push(
                Error::blocked(
                    "synchronous_standby",
                    "synchronous_standby_names has `*`, so commits may wait for wakelog",
                )
                .with_fix("name the standbys in it"),
            );
        }
        // Neon's own proxy does the same on its direct addresses.
        if self.wire.process() != Some(server.process) && server.provider != Provider::Neon {
            warnings.push(server::pooler());
        }
        warnings
    }
}

pub async fn check(config: &Config, context: &Context) -> (Vec<Finding>, Vec<SourceTable>) {
    let replicating = async {
        server::refuse_pooler(config)?;
        link::close(Sender::connect(config).await?.wire).await;
        Ok(())
    };
    let (survey, replicating): (_, Result<()>) = tokio::join!(Survey::take(config, context), replicating);
    let mut survey = match survey {
        Ok(survey) => survey,
        Err(error) => return (vec![Finding::problem(error)], Vec::new()),
    };
    let mut problems = survey.server.problems();
    if problems.is_empty() {
        problems.extend(replicating.err());
    }
    if !survey.server.is_standby && (problems.is_empty() || context.cursor.is_none()) {
        problems.extend(survey.try_slot(config, context).await.err());
    }
    let publication = &survey.catalog.publication;
    if let Some(mut problem) =
        publication.problem().filter(|_| problems.iter().all(|problem| problem.code != "publication_missing"))
    {
        let adding = survey.unpublished().filter(|_| publication.settings.is_none());
        problem.fix = problem.fix.into_iter().chain(adding).reduce(|create, add| format!("{create}\n{add}"));
        problems.push(problem);
    }
    let mut warnings = survey.warnings(context);
    warnings.retain(|warning| problems.iter().all(|problem| problem.code != warning.code));
    let mut findings: Vec<_> = problems.into_iter().map(Finding::problem).collect();
    findings.extend(warnings.into_iter().map(Finding::warning));
    let is_told = |problem: &Error| {
        problem.code == "not_published" && publication.settings.is_none() && !publication.is_managed()
    };
    for definition in &survey.catalog.definitions {
        let problems =
            definition.problems.iter().filter(|problem| !is_told(problem)).cloned().map(Finding::problem);
        findings.extend(
            problems
                .chain(notes(definition).map(Finding::note))
                .map(|finding| finding.about(&definition.table.name)),
        );
    }
    link::close(survey.wire).await;
    (findings, survey.catalog.definitions.into_iter().map(|definition| definition.table).collect())
}

fn notes(definition: &Definition) -> impl Iterator<Item = Error> {
    let columns = || definition.table.columns.iter().zip(&definition.watch.columns);
    let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
    let numbers = || columns().map(|(column, _)| column).filter(|column| column.ty == Type::Numeric);
    let numeric = list(numbers().map(|column| column.name.clone()).collect()).map(|names| {
        let types: Vec<_> = numbers()
            .map(|column| format!("{}: \"decimal(38,9)\"", serde_json::Value::from(&*column.name)))
            .collect();
        Error::blocked(
            "becomes_text",
            format_args!("numbers of no fixed size, or of over 38 digits, are kept as text: {names}"),
        )
        .with_fix(format_args!(
            "for decimals, give the table a size that fits, such as\ntypes: {{{}}}",
            types.join(", ")
        ))
    });
    let printed = columns().filter(|(_, attribute)| attribute.codec == Codec::Printed);
    let printed = list(
        printed.map(|(column, _)| format!("{} ({})", column.name, column.native.name)).collect(),
    )
    .map(|names| {
        Error::blocked("becomes_text", format_args!("kept as the text that PostgreSQL prints: {names}"))
    });
    let generated = list(definition.left_out.iter().map(|(_, name)| name.clone()).collect()).map(|names| {
        Error::blocked(
            "generated_left_out",
            format_args!("generated columns that PostgreSQL does not publish are left out: {names}"),
        )
    });
    [numeric, printed, generated].into_iter().flatten()
}

pub async fn setup(config: &Config, context: &Context) -> String {
    let mut lines = vec![comment(&format!("Run this as an administrator, in database {}.", config.database))];
    match Survey::take(config, context).await {
        Ok(mut survey) => {
            let lacks_slot = survey.names.slot_is_given
                && matches!(Slot::find(&mut survey.wire, &survey.names.slot).await, Ok(None));
            lines.extend(fitted(&survey, context));
            lines.extend(lacks_slot.then(|| slot::create_statement(&survey.names.slot)));
            link::close(survey.wire).await;
        }
        Err(error) => lines.extend(general(config, &error)),
    }
    if lines.iter().all(|line| line.starts_with("--")) {
        lines.push(comment("Nothing else is needed."));
    }
    lines.join("\n") + "\n"
}

fn fitted(survey: &Survey, context: &Context) -> Vec<String> {
    let (server, publication, mut lines) = (&survey.server, &survey.catalog.publication, Vec::new());
    if !server.is_logical {
        lines.extend(wal_level(server.provider));
    }
    lines.extend((!server.may_replicate).then(|| server.provider.grant_replication(&server.role)));
    lines.extend((!server.may_mark).then(|| server.grant_marks()));
    let unpublished = survey.unpublished();
    match publication.problem() {
        Some(problem) => lines.extend(problem.fix),
        None if publication.settings.is_none() && unpublished.is_some() => {
            lines.extend(publication.create_for(&server.role))
        }
        None => {}
    }
    lines.extend(unpublished);
    let (mut seen, mut choices) = (HashSet::new(), Vec::new());
    for definition in &survey.catalog.definitions {
        for problem in definition.problems.iter().filter(|problem| problem.code != "not_published") {
            let fix = problem.fix.as_deref().unwrap_or_default();
            // What changes an application's tables, or what an administrator has restricted, is their choice.
            match &*problem.code {
                "select_denied" | "row_security" => lines.extend(
                    fix.split_inclusive(";\n")
                        .map(str::trim_end)
                        .filter(|sql| seen.insert(*sql))
                        .map(str::to_owned),
                ),
                _ => choices.push(comment(&format!(
                    "{} cannot be captured yet: {}.\n  {}",
                    definition.table.name,
                    problem.message,
                    fix.replace('\n', "\n  ")
                ))),
            }
        }
    }
    let advice =
        |warning: Error| comment(&format!("{}.\n  {}", warning.message, warning.fix.unwrap_or_default()));
    lines.into_iter().chain(choices).chain(survey.warnings(context).into_iter().map(advice)).collect()
}

fn general(config: &Config, cause: &Error) -> Vec<String> {
    let (provider, role) = (Provider::by_host(config), identifier(&config.user));
    let mut lines = vec![comment(&format!("It is not fitted to the server: {}.", cause.message))];
    lines.push(comment(&format!("If the role does not exist: CREATE ROLE {role} LOGIN PASSWORD '...';")));
    lines.extend(wal_level(provider));
    lines.push(provider.grant_replication(&config.user));
    lines.push(format!("GRANT CREATE ON DATABASE {} TO {role};", identifier(&config.database)));
    lines.push(format!("GRANT pg_read_all_data TO {role};"));
    lines.push(comment(
        "Unless the role owns the tables, run `wakelog setup` again for the SQL that publishes them.",
    ));
    lines
}

fn wal_level(provider: Provider) -> impl Iterator<Item = String> {
    let steps = comment(&format!("For logical replication, {}.", provider.wal_level_steps()));
    [steps].into_iter().chain(provider.wal_level_sql().map(str::to_owned))
}

/// A name may hold a line break, which must not end the comment.
fn comment(text: &str) -> String {
    text.split(['\n', '\r']).map(|line| format!("-- {line}")).collect::<Vec<_>>().join("\n")
}
