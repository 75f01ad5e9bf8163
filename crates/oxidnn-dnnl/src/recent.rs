//! The programs that were used last.

use crate::program::Program;
use std::sync::Arc;

const CAPACITY: usize = 128;

/// The latest is the last.
pub(crate) struct Recent<Key>(Vec<(Key, Arc<Program>)>);

impl<Key> Recent<Key> {
    pub(crate) const fn new() -> Self {
        Recent(Vec::new())
    }

    pub(crate) fn find(&mut self, is_wanted: impl Fn(&Key) -> bool) -> Option<Arc<Program>> {
        let at = self.0.iter().rposition(|entry| is_wanted(&entry.0))?;
        self.0[at..].rotate_left(1);
        self.0.last().map(|entry| entry.1.clone())
    }

    pub(crate) fn add(&mut self, key: Key, program: Program) -> Arc<Program> {
        if self.0.len() == CAPACITY {
            self.0.remove(0);
        }
        let program = Arc::new(program);
        self.0.push((key, program.clone()));
        program
    }
}
