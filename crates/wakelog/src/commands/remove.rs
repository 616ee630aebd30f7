use wakelog_model::{Error, Result};
use wakelog_operations::{RemovalRequest, Workspace};

use super::Verdict;
use crate::arguments::Remove;
use crate::terminal::{self, explained, line};

pub async fn remove(
    workspace: &Workspace,
    Remove { target, table, from, purge, yes }: Remove,
) -> Result<Verdict> {
    let nothing = if table.is_some() { "Done." } else { "Done. There was nothing to drop." };
    let plan = workspace.plan_removal(&RemovalRequest { target, table, from, purge }).await?;
    plan.effects.iter().for_each(|effect| terminal::note(line(effect)));
    match yes.then_some(true).or_else(|| terminal::confirm("Go ahead?")) {
        Some(true) => {}
        Some(false) => return Err(Error::blocked("declined", "nothing was removed")),
        None => {
            return Err(
                Error::usage("nothing was removed, as there is no terminal to ask on").with_fix("add --yes")
            );
        }
    }

    let removal = workspace.remove(&plan).await?;
    let mut report: Vec<_> = removal.dropped.iter().map(|what| format!("Dropped {}.", line(what))).collect();
    report.extend(
        removal.cause.iter().map(|cause| format!("Not everything could be dropped: {}", explained(cause, 0))),
    );
    if !removal.left.is_empty() {
        report.push("Left for an administrator:".into());
        report.extend(removal.left.iter().map(|step| format!("  {}", step.replace('\n', "\n  "))));
    }
    if report.is_empty() {
        report.push(nothing.into());
    }
    report.extend(plan.afterwards.as_deref().map(line));
    super::done(report.join("\n"))
}
