//! What the flags and the config ask of a burn-in. It is settled once, and only read from then on.

use std::time::Duration;

use cvs_model::site_row::SiteRow;
use cvs_suites::health::Config;

pub struct Options {
    pub config: Config,
    pub site_rows: Vec<SiteRow>,
    /// Of the built-in check.
    pub duration: Duration,
    pub matrix: u32,
    /// RVS's.
    pub level: u32,
    /// How long a vendor's tool may print nothing.
    pub silence: Duration,
    /// The same for our own children, and for reads of the node.
    pub timeout: Duration,
    pub sudo: bool,
    pub is_dry_run: bool,
}
