//! Spreading the reading of images over the cores.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// The results of `work` in the order of the items, whichever thread made each.
///
/// Threads take one item at a time, because one photo can cost as much as a hundred others.
pub(super) fn map<Item, Output: Send>(
    threads: usize,
    items: impl ExactSizeIterator<Item = Item> + Send,
    work: impl Fn(Item) -> Output + Sync,
) -> Vec<Output> {
    let count = items.len();
    let mut results = Vec::from_iter((0..count).map(|_| None));
    let queue = Mutex::new(items.zip(&mut results));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let serve = || {
        while let Some((item, result)) = next() {
            *result = Some(work(item));
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.min(count) {
            // A thread that cannot be started is done without.
            _ = thread::Builder::new().spawn_scoped(scope, serve);
        }
        serve();
    });
    drop(queue);
    results.into_iter().flatten().collect()
}
