pub mod cache;
pub mod detection;
pub mod frame;
pub mod gpu;
pub mod letterbox;
pub mod mask;
pub mod model;
pub mod orientation;
