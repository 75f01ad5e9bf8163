//! The error for a file that a model does not have.

use std::fmt;

#[derive(Debug)]
pub(super) struct Absent(pub(super) String);

impl fmt::Display for Absent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
