use wakelog_config::Role;
use wakelog_model::{Finding, Result, Severity};
use wakelog_operations::{Checked, Workspace};

use super::{Verdict, role_word};
use crate::terminal::{self, explained};
use crate::units::counted;

pub async fn check(workspace: &Workspace, target: Option<&str>, role: Option<Role>) -> Result<Verdict> {
    let checked = workspace.check(target, role).await?;
    terminal::result(checked.iter().map(report).collect::<Vec<_>>().join("\n\n"))?;
    let mut findings = checked.iter().flat_map(|one| &one.findings);
    Ok(Verdict::of(findings.any(|finding| finding.severity == Severity::Problem)))
}

fn report(checked: &Checked) -> String {
    let count =
        |severity| checked.findings.iter().filter(|finding| finding.severity == severity).count() as u64;
    let mut facts = vec![match count(Severity::Problem) {
        0 => "ready".into(),
        problems => counted(problems, "problem"),
    }];
    facts.extend(
        Some(count(Severity::Warning)).filter(|warnings| *warnings > 0).map(|n| counted(n, "warning")),
    );
    facts.extend(checked.tables.map(|tables| counted(tables as u64, "table")));
    let heading =
        format!("{} {} ({}): {}", role_word(checked.role), checked.name, checked.place, facts.join(", "));
    checked.findings.iter().fold(heading, |text, finding| format!("{text}\n  {}", described(finding, None)))
}

/// `name` is that of its source or destination, where no heading gives it.
pub fn described(finding: &Finding, name: Option<&str>) -> String {
    let label = match finding.severity {
        Severity::Note => "note",
        Severity::Warning => "warning",
        Severity::Problem => "problem",
    };
    let about = finding.table.iter().map(ToString::to_string).chain(name.map(String::from));
    format!(
        "{label}: {}",
        explained(&about.fold(finding.error.clone(), |error, about| error.context(about)), 2)
    )
}
