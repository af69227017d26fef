//! The kinds of part that a fault can be of, and what it takes to be rid of one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Node,
    Gpu,
    Nic,
    Path,
    Link,
    Switch,
    Cluster,
    Job,
    Ambiguous,
}

impl Kind {
    /// Whether leaving the nodes out of a job avoids the fault.
    pub fn excludes_nodes(self) -> bool {
        matches!(self, Kind::Node | Kind::Gpu | Kind::Nic)
    }

    /// It lies between the nodes.
    pub fn is_of_the_fabric(self) -> bool {
        matches!(self, Kind::Path | Kind::Link | Kind::Switch)
    }
}

/// What clears a fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cure {
    /// Being set up right. Nothing is then held against the hardware.
    Setting,
    /// A pass, after which the part is intermittent.
    #[default]
    Pass,
    /// A repair, and then a pass.
    Repair,
}
