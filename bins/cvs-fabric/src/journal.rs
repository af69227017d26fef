//! What this rank saves, and what rank 0 has gathered of all ranks.

use anyhow::Result;
use cvs_model::record::Record;
use cvs_ranks::Ranks;
use cvs_ranks::world::SharedWriter;
use cvs_suites::fabric::SweepResults;

pub struct Journal<'a> {
    pub writer: &'a SharedWriter,
    /// What this rank has saved since the last gathering.
    ungathered: Vec<Record>,
    /// At rank 0, every rank's records.
    pub results: SweepResults,
}

impl<'a> Journal<'a> {
    pub fn new(writer: &'a SharedWriter, results: SweepResults) -> Journal<'a> {
        Journal { writer, ungathered: Vec::new(), results }
    }

    pub fn save(&mut self, record: Record) -> Result<()> {
        self.writer.append(&record)?;
        record.add_to(&mut self.ungathered);
        Ok(())
    }

    /// Called by all, at the end of each pass.
    pub fn gather(&mut self, ranks: &Ranks) -> Result<()> {
        let all = ranks.gather(&std::mem::take(&mut self.ungathered))?;
        (0..).zip(all).for_each(|(rank, records)| self.results.add(rank, &records));
        Ok(())
    }

    pub fn finish(self) -> Result<SweepResults> {
        self.writer.finish()?;
        Ok(self.results)
    }
}
