pub mod cache;
pub mod detection;
pub mod draw;
pub mod frame;
pub mod gpu;
pub mod mask;
pub mod orientation;
pub mod track;
