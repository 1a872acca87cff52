//! Any bytes as the meta's data, and what readers then do with the result.
#![no_main]

use gstyolov8trt::publish::{json, meta};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut result) = meta::from_bytes(bytes) else { return };
    json::line(&result, json::Times::default()).unwrap();
    result.rescale(640, 360);
    let written = meta::to_bytes(&result).unwrap();
    assert_eq!(meta::to_bytes(&meta::from_bytes(&written).unwrap()).unwrap(), written);
});
