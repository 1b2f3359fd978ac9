//! Opens what an earlier run stored.

use std::path::Path;

use serde::Deserialize;

use super::folder::RESULTS;
use super::{FORMAT, Results};
use crate::error::{Context, Error, Result};
use crate::files::read_text;

const MOST_BYTES: u64 = 2_000_000_000;

impl Results {
    /// `path` is a folder of results, or its results.json.
    pub fn open(path: &Path) -> Result<Results> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }

        let path = if path.is_dir() { path.join(RESULTS) } else { path.into() };
        let text = read_text(&path, MOST_BYTES)?;
        let damaged =
            |error: Error| error.into_usage().help("it is damaged, or hopbench did not write it");
        let action = format!("read {}", path.display());
        let Header { format } = serde_json::from_str(&text).cannot(&action).map_err(damaged)?;
        if format != FORMAT {
            return Err(Error::usage(format!(
                "{} has format {format}, and this hopbench reads format {FORMAT}",
                path.display()
            ))
            .help("open it with the hopbench that wrote it, or a later one"));
        }
        let results: Results = serde_json::from_str(&text).cannot(&action).map_err(damaged)?;
        let mut metrics =
            results.results.iter().chain(&results.floors).flat_map(|case| &case.metrics);
        match metrics.find(|(_, metric)| !metric.is_sound()) {
            Some((name, _)) => Err(damaged(Error::usage(format!(
                "cannot {action}: the samples of a {name} do not fit it"
            )))),
            None => Ok(results),
        }
    }
}
