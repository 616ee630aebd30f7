//! Changes to a table whose key is unique at every moment.

use wakelog_keyed::Keys;
use wakelog_model::Result;
use wakelog_model::meta::Op;
use wakelog_model::source::ChangeKind;

use super::incoming::{Incoming, Ordered, Pick};
use super::shape::Shaper;

/// A change of key becomes a delete and an insert.
pub fn by_key(incoming: &Incoming, shaper: &Shaper) -> Result<Ordered> {
    let has_old_images = incoming.kinds.contains(&ChangeKind::Before);
    let keys = has_old_images.then(|| Keys::new(&shaper.key_of(&incoming.columns))).transpose()?;
    let (mut picks, mut moved) = (Vec::with_capacity(incoming.len()), false);
    for (row, kind) in incoming.kinds.iter().enumerate() {
        match kind {
            ChangeKind::Insert => picks.push(Pick::new(row, Op::Insert)),
            ChangeKind::Delete => picks.push(Pick::new(row, Op::Delete)),
            ChangeKind::Before => {
                moved = keys.as_ref().is_some_and(|keys| keys.get(row) != keys.get(row + 1));
                picks.extend(moved.then(|| Pick::new(row, Op::Delete)));
            }
            ChangeKind::Update if std::mem::take(&mut moved) => {
                picks.push(Pick { moved: true, ..Pick::new(row, Op::Insert) })
            }
            ChangeKind::Update => picks.push(Pick::new(row, Op::Update)),
        }
    }
    incoming.ordered(picks)
}
