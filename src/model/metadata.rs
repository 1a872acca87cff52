//! What an exporter says about its model.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::{literal, onnx};

/// As Ultralytics names them.
const TASKS: [&str; 5] = ["detect", "pose", "segment", "obb", "classify"];

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub task: Option<String>,
    pub names: Option<Vec<String>>,
    /// Points, and values for each.
    pub keypoints: Option<[usize; 2]>,
    /// Width and height.
    pub size: Option<[u32; 2]>,
    pub stride: Option<u32>,
    /// The head needs no NMS.
    pub end_to_end: bool,
    /// The exporter appended NMS to the graph.
    pub embedded_nms: bool,
}

impl Metadata {
    pub fn from_onnx(entries: &[onnx::Entry]) -> Result<Self> {
        let value = |text: &str| {
            serde_json::from_str(text).ok().or_else(|| literal::parse(text)).unwrap_or_else(|| text.into())
        };
        Self::from_json(&entries.iter().map(|entry| (entry.key.clone(), value(&entry.value))).collect())
    }

    pub fn from_json(fields: &Map<String, Value>) -> Result<Self> {
        let field = |key: &str| fields.get(key).filter(|value| !value.is_null());
        let pair = |key: &str| -> Result<Option<[u32; 2]>> {
            let read = |value: &Value| match value.as_u64() {
                Some(both) => Ok([both.try_into()?; 2]),
                None => anyhow::Ok(serde_json::from_value(value.clone())?),
            };
            field(key).map(read).transpose().with_context(|| format!("its metadata's {key} is not two numbers"))
        };
        let task = field("task").map(literal::as_text);
        if let Some(task) = task.as_deref().filter(|task| !TASKS.contains(task)) {
            bail!("its task is {task}; use a model for one of these: {}", TASKS.join(", "));
        }
        ensure!(field("head").is_none_or(|head| head != "RTDETRDecoder"), "it is an RT-DETR model; use a YOLO one");
        Ok(Self {
            task,
            names: field("names").map(names).transpose().context("its metadata's class names cannot be read")?,
            keypoints: pair("kpt_shape")?.map(|shape| shape.map(|number| number as usize)),
            size: pair("imgsz")?.map(|[height, width]| [width, height]),
            stride: field("stride")
                .and_then(Value::as_u64)
                .filter(|stride| (1..=256).contains(stride))
                .map(|s| s as u32),
            end_to_end: field("end2end") == Some(&Value::Bool(true)),
            embedded_nms: field("args").is_some_and(|args| args["nms"] == true),
        })
    }
}

fn names(value: &Value) -> Result<Vec<String>> {
    let names: Vec<String> = match value {
        Value::Array(names) => names.iter().map(literal::as_text).collect(),
        Value::Object(names) => {
            let name =
                |class: usize| names.get(&class.to_string()).with_context(|| format!("class {class} is missing"));
            (0..names.len()).map(|class| name(class).map(literal::as_text)).collect::<Result<_>>()?
        }
        _ => bail!("they are neither a list nor a dictionary"),
    };
    ensure!(!names.is_empty(), "there are none");
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_may_be_python_or_json() {
        for value in ["{0: '😀'}", r#"{"0": "\ud83d\ude00"}"#] {
            let metadata = Metadata::from_onnx(&[onnx::Entry { key: "names".into(), value: value.into() }]).unwrap();
            assert_eq!(metadata.names.unwrap(), ["😀"]);
        }
    }
}
