//! A property's value on the first line, and a label file after it.
#![no_main]

use std::sync::Arc;

use gstyolov8trt::model::labels::{self, ClassSet};
use gstyolov8trt::model::{self, Model, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (value, file) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    let value = String::from_utf8_lossy(value);
    assert!(model::numbers(&value).unwrap_or_default().iter().all(|number| number.is_finite()));

    let raw_head = |_: &[u8], _| Ok(model::Signature { input: vec![1, 3, 64, 64], outputs: vec![vec![1, 18, 2, 2]] });
    let options = Options { anchors: value.to_string(), ..Options::default() };
    if let Ok(model) = Model::from_bytes("ftrt".into(), &options, &raw_head) {
        assert!(!model.names.is_empty());
    }

    let Ok(names) = labels::parse(file) else { return };
    let names: Vec<Arc<str>> = names.into_iter().map(Arc::from).collect();
    if let Ok(chosen) = ClassSet::parse(&value, &names) {
        assert!((0..names.len()).any(|class| chosen.contains(class)));
    }
});
