//! The elements in real pipelines.

mod geometry;
mod isolation;
mod lifecycle;
mod overlay;
mod pads;
mod pixels;
mod properties;

use crate::support::Suite;

pub fn add(suite: &mut Suite) {
    for add_tests in
        [geometry::add, isolation::add, lifecycle::add, overlay::add, pads::add, pixels::add, properties::add]
    {
        add_tests(suite);
    }
}
