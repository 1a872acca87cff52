//! The elements in real pipelines.

mod cuda;
mod engine_cache;
mod exports;
mod files;
mod geometry;
mod graphs;
mod isolation;
mod leaks;
mod lifecycle;
mod metas;
mod overlay;
mod pads;
mod pixels;
mod preroll;
mod properties;
mod selection;

use crate::support::Suite;

pub fn add(suite: &mut Suite) {
    cuda::add(suite);
    graphs::add(suite);
    engine_cache::add(suite);
    exports::add(suite);
    files::add(suite);
    geometry::add(suite);
    isolation::add(suite);
    leaks::add(suite);
    lifecycle::add(suite);
    metas::add(suite);
    overlay::add(suite);
    pads::add(suite);
    pixels::add(suite);
    preroll::add(suite);
    properties::add(suite);
    selection::add(suite);
}
