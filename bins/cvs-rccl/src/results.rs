//! Writing the result files: into the step, and beside `rccl_result_file` for scripts that look there.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cvs_model::collective::Attempt;
use cvs_model::rundir::StepDir;
use cvs_suites::rccl::plan::Settings;
use cvs_suites::rccl::result_files::ResultFile;

const STEM: &str = "rccl_result";

pub struct Results {
    pub files: Vec<ResultFile>,
    /// `rccl_result_file`.
    pub base: Option<PathBuf>,
}

fn beside(base: &Path, file: &ResultFile) -> PathBuf {
    match file.suffix.as_str() {
        "" => base.into(),
        suffix => {
            base.with_file_name(format!("{}{suffix}.json", base.file_stem().unwrap_or_default().display()))
        }
    }
}

impl Results {
    /// So that an earlier run's figures cannot pass for those of one that crashes.
    pub fn clear(&self) -> Result<()> {
        let Some(base) = &self.base else { return Ok(()) };
        let fix = |path: &Path| {
            format!("cannot write {}; set rccl_result_file to a file that you may write", path.display())
        };
        let directory = base.parent().unwrap_or(base);
        fs::create_dir_all(directory)
            .and_then(|()| tempfile::tempfile_in(directory))
            .with_context(|| fix(base))?;
        for path in self.files.iter().map(|file| beside(base, file)) {
            ensure!(
                !path.exists() || path.is_file(),
                "{} is not a plain file; correct rccl_result_file",
                path.display()
            );
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).context(fix(&path)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Writes the files that the latest of `attempts` completes. The verdict does not need them, so it goes on.
    pub fn write_due(&self, step: &StepDir, settings: &Settings, attempts: &[Vec<Attempt>]) {
        let own = step.raw_path(&format!("{STEM}.json"));
        for file in self.files.iter().filter(|file| file.is_due_after(attempts.len() - 1)) {
            let Some(content) = file.content(settings, attempts) else { continue };
            for path in self.base.iter().chain([&own]).map(|base| beside(base, file)) {
                let written = fs::create_dir_all(path.parent().unwrap_or(&path))
                    .and_then(|()| fs::write(&path, format!("{content:#}\n")));
                written.unwrap_or_else(|error| {
                    crate::warn(&format!("cannot write {}: {error}", path.display()))
                });
            }
        }
    }
}
