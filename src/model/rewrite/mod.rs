//! Changes to a graph that leave its answers as they were.

mod cut;
mod half;
mod integers;
mod layer;
mod reshape;
mod verify;

pub use cut::{Branches, Cut};
pub use half::to_half;
pub use integers::without_integer_products;
pub use layer::Layer;
pub use reshape::{Freedom, freedom, reshape};
pub use verify::verify;
