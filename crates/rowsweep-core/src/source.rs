//! What a store remembers of the database that its rows came from.

use serde::{Deserialize, Serialize};

/// Which database this is, whatever URL or path reaches it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub engine: String,
    pub id: String,
    /// For people. It holds no password.
    pub label: String,
    /// Whether a column holds only values of its declared type.
    pub types_bind: bool,
}

impl Identity {
    pub fn is(&self, other: &Self) -> bool {
        self.engine == other.engine && self.id == other.id
    }
}

/// What can later show whether a batch's transaction committed. It holds no value of any row.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The transaction's id, on engines that can be asked about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction: Option<String>,
    /// Changes when the server restarts or fails over, which can undo commits.
    pub epoch: String,
    /// Changes when the root table is rewritten, which gives its rows new addresses.
    pub layout: String,
}
