//! `skip`: finds the rows that a destination refuses, and sets them aside.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use wakelog_keyed::{Encoder, decode};
use wakelog_log::{File, Log, Place, Segment, Shape};
use wakelog_model::destination::{Destination, Owner};
use wakelog_model::{Error, Micros, Result};
use wakelog_store::Store;

use super::range::Share;
use super::rows::all_but;
use crate::status::Skipped;

/// Finding each takes several attempts. With more, it is the table that needs mending.
const MOST_ROWS: usize = 1_000;

pub struct Search<'a> {
    pub log: &'a Log,
    pub destination: &'a dyn Destination,
    pub owner: &'a Owner,
    pub share: &'a Share,
    pub shape: &'a Shape,
    /// Where the rows are kept.
    pub folder: Store,
    pub now: Micros,
}

/// As in [`super::ledger::SetAside`].
#[derive(Default)]
pub struct Found {
    pub skipped: Vec<Skipped>,
    pub rows: Vec<(Place, Option<Vec<u32>>)>,
}

impl Search<'_> {
    /// Halves the rows until each that fails stands alone.
    pub async fn run(&self, segments: Vec<Segment>) -> Result<Found> {
        let (mut found, mut readable) = (Found::default(), Vec::new());
        for (segment, file) in segments.iter().filter_map(|segment| Some((segment, segment.file()?))) {
            match self.log.fetch(file).await {
                Ok(_) => readable.push(segment.clone()),
                Err(error) if error.is_passing() => return Err(error),
                Err(error) => {
                    found.rows.push((file.place, None));
                    found.skipped.push(Skipped {
                        at: self.now,
                        rows: file.live_rows(),
                        file: None,
                        reason: error.message,
                    });
                }
            }
        }
        let mut writer = self.destination.open(self.owner).await?;
        // The first attempt has no rows, and shows whether any are to blame.
        let (mut suspects, mut refused, mut reason) = (vec![readable, Vec::new()], Vec::new(), None);
        while let Some(mut segments) = suspects.pop() {
            let error = match writer.rehearse(self.share.load(self.log, segments.clone(), false)).await {
                Ok(()) => continue,
                Err(error) if error.is_passing() || error.table.is_none() || segments.is_empty() => {
                    return Err(error);
                }
                Err(error) => error,
            };
            drop(writer);
            writer = self.destination.open(self.owner).await?;
            match (segments.len(), segments[0].file()) {
                (1, Some(file)) if file.live_rows() == 1 => {
                    refused.push(file.clone());
                    reason.get_or_insert(error.message);
                }
                (1, Some(file)) => suspects.extend(halves(&segments[0], file).map(|half| vec![half])),
                (count, _) => suspects.extend([segments.split_off(count / 2), segments]),
            }
            if refused.len() > MOST_ROWS {
                return Err(Error::blocked(
                    "too_many_to_skip",
                    format_args!("the destination refuses more than {MOST_ROWS} of its rows"),
                )
                .with_fix("mend the table and use `wakelog retry`")
                .in_table(self.share.table));
            }
        }
        if let Some(reason) = reason {
            self.keep(refused, reason, &mut found).await?;
        }
        Ok(found)
    }

    async fn keep(&self, refused: Vec<File>, reason: String, found: &mut Found) -> Result<()> {
        let mut by_file: BTreeMap<_, File> = BTreeMap::new();
        for file in refused {
            let Place { epoch, pack, offset, .. } = file.place;
            by_file.entry((epoch, pack, offset)).and_modify(|same| same.skip &= &file.skip).or_insert(file);
        }
        let mut encoder = Encoder::new(&self.shape.key);
        for file in by_file.values() {
            decode(self.log.fetch(file).await?, &self.shape.schema, &file.skip)?
                .try_for_each(|batch| encoder.write(&batch?))?;
            found.rows.push((file.place, Some(all_but(file, &file.skip).iter().collect())));
        }
        let (name, rows) = (format!("{}-{}.parquet", self.share.table.0, self.now), encoder.rows() as u64);
        self.folder.put(&name, encoder.finish()?).await?;
        found.skipped.push(Skipped { at: self.now, rows, file: Some(self.folder.location(&name)), reason });
        Ok(())
    }
}

/// The later half first.
fn halves(segment: &Segment, file: &File) -> [Segment; 2] {
    let live = all_but(file, &file.skip);
    let earlier: RoaringBitmap = live.iter().take(live.len() as usize / 2).collect();
    [&earlier, &(&live - &earlier)].map(|left_out| {
        let mut half = segment.clone();
        half.file_mut().into_iter().for_each(|file| file.skip |= left_out);
        half
    })
}
