//! The real models, pictures and reference results, which are not part of the repository.

use std::path::PathBuf;

fn folder(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_dir())
}

pub fn is_present() -> bool {
    folder("YOLOV8TRT_DATA").is_some() && folder("YOLOV8TRT_MODELS").is_some()
}

pub fn file(path: &str) -> PathBuf {
    folder("YOLOV8TRT_DATA").unwrap().join(path)
}

pub fn model(name: &str) -> PathBuf {
    folder("YOLOV8TRT_MODELS").unwrap().join(format!("{name}.onnx"))
}

pub fn image(name: &str) -> PathBuf {
    ["images", "coco/images"].map(|folder| file(folder).join(name)).into_iter().find(|path| path.exists()).unwrap()
}
