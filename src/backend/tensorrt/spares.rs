//! Execution contexts that are kept for the next detector with the same engine.
//!
//! TensorRT-RTX 1.5 leaks host memory for each context that it makes, so a pipeline that restarts must not make new
//! ones. A spare holds its engine's weights on the GPU, and no working memory.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::lane::Runner;
use crate::cache::Key;

/// Every batch size of three networks.
const MOST: usize = 45;

static SPARES: Mutex<VecDeque<Runner>> = Mutex::new(VecDeque::new());

/// Frees the oldest, when there are too many.
pub fn keep(runners: impl Iterator<Item = Runner>) {
    let mut spares = SPARES.lock();
    spares.extend(runners);
    let excess = spares.len().saturating_sub(MOST);
    spares.drain(..excess);
}

pub fn take(key: Key) -> Option<Runner> {
    let mut spares = SPARES.lock();
    let position = spares.iter().position(|runner| runner.key == key)?;
    spares.remove(position)
}
