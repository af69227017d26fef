//! A judged training run: its steps, and its figures beside their limits.

use cvs_model::training::Step;
use schemars::JsonSchema;
use serde::Serialize;

use crate::check::Status;

#[derive(Serialize, JsonSchema)]
pub struct Course {
    pub suite: &'static str,
    pub test: String,
    pub variant: String,
    pub nodes: Vec<String>,
    pub status: Status,
    pub figures: Vec<Figure>,
    /// Those before it are warm-up, and their speeds mean nothing.
    pub first_judged_step: u64,
    #[serde(skip)]
    pub steps: Vec<Step>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Figure {
    pub metric: &'static str,
    pub value: f64,
    pub unit: &'static str,
    pub status: Status,
    /// Each in words, with its source.
    pub limits: Vec<String>,
}
