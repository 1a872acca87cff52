//! Reads a model file, and tells an ONNX graph from an engine and from everything else.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use prost::Message;

use super::metadata::Metadata;
use super::{limits, onnx};

const EXPORT: &str = "make one with `yolo export model=yolov8n.pt format=onnx`";

#[expect(clippy::large_enum_variant, reason = "there is one for each model")]
pub enum Content {
    /// The file, less its graph, and the tidied graph.
    Onnx(onnx::File, onnx::Graph),
    Engine(Bytes),
}

pub struct ModelFile {
    pub content: Content,
    pub metadata: Metadata,
    /// Covers external weights too.
    pub digest: blake3::Hash,
}

/// The content of a regular file of at most `limit` bytes.
pub fn read_limited(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a folder; name the file inside it");
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= limit, "it has {} bytes, and the limit is {limit}", metadata.len());
    Ok(fs::read(path)?)
}

impl ModelFile {
    pub fn read(path: &Path) -> Result<Self> {
        ensure!(path.try_exists()?, "there is no such file; set model to an .onnx file ({EXPORT})");
        let folder = std::path::absolute(path)?.with_file_name("");
        Self::parse(read_limited(path, limits::MODEL_BYTES)?.into(), &folder)
    }

    /// `folder` is where external weights may lie.
    pub fn parse(bytes: Bytes, folder: &Path) -> Result<Self> {
        ensure!(!bytes.is_empty(), "the file is empty; download it again, or {EXPORT}");
        ensure!(
            !bytes.starts_with(b"PK\x03\x04") && !bytes.starts_with(b"\x80\x02\x8a"),
            "it is a PyTorch checkpoint; convert it with `yolo export model=FILE.pt format=onnx` and use the .onnx file"
        );
        let mut hasher = blake3::Hasher::new();
        hasher.update(&bytes);
        if let Some((metadata, plan)) = split_engine(&bytes)? {
            return Ok(Self { content: Content::Engine(plan), metadata, digest: hasher.finalize() });
        }
        onnx::check_outline(&bytes)?;
        let mut budget = limits::MODEL_BYTES.saturating_sub(bytes.len() as u64);
        let Ok(mut file @ onnx::File { graph: Some(_), .. }) = onnx::File::decode(bytes) else {
            bail!("it is neither a whole ONNX model nor a TensorRT engine; download it again, or {EXPORT}");
        };
        let mut graph = file.graph.take().unwrap_or_default();
        for tensor in tensors_mut(&mut graph).into_iter().filter(|tensor| !tensor.external.is_empty()) {
            read_external(tensor, folder, &mut budget)?;
            hasher.update(&tensor.raw);
        }
        let metadata = Metadata::from_onnx(&file.metadata)?;
        let graph = onnx::tidy(graph)?;
        onnx::check_extent(&graph)?;
        Ok(Self { content: Content::Onnx(file, graph), metadata, digest: hasher.finalize() })
    }
}

/// The metadata and the plan of an engine file, which may begin with Ultralytics' length and JSON.
fn split_engine(bytes: &Bytes) -> Result<Option<(Metadata, Bytes)>> {
    // The first letter differs between TensorRT's kinds of plan.
    if bytes.get(1..4) == Some(b"trt") {
        return Ok(Some((Metadata::default(), bytes.clone())));
    }
    let prefix = bytes.split_first_chunk().and_then(|(length, rest)| rest.get(..u32::from_le_bytes(*length) as usize));
    let Some((prefix, Ok(fields))) = prefix.map(|prefix| (prefix, serde_json::from_slice(prefix))) else {
        return Ok(None);
    };
    Ok(Some((Metadata::from_json(&fields)?, bytes.slice(4 + prefix.len()..))))
}

fn tensors_mut(graph: &mut onnx::Graph) -> Vec<&mut onnx::Tensor> {
    let mut tensors: Vec<_> = graph.constants.iter_mut().collect();
    for attribute in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        tensors.extend(attribute.tensor.as_deref_mut());
        tensors.extend(attribute.graph.as_deref_mut().into_iter().flat_map(tensors_mut));
    }
    tensors
}

fn read_external(tensor: &mut onnx::Tensor, folder: &Path, budget: &mut u64) -> Result<()> {
    let entries = std::mem::take(&mut tensor.external);
    let field = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let location = Path::new(field("location").context("some of its external weights name no file")?);
    let mut read = || {
        let path = folder.join(location);
        let plain = location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(plain && path.canonicalize()?.starts_with(folder.canonicalize()?), "they lie outside its folder");
        ensure!(path.is_file(), "that is not a regular file");
        let file = fs::File::open(path)?;
        let offset: u64 = field("offset").map_or(Ok(0), str::parse)?;
        let rest = file.metadata()?.len().saturating_sub(offset);
        let length = field("length").map_or(Ok(rest), str::parse)?;
        ensure!(length <= rest, "the file is cut short");
        *budget = budget.checked_sub(length).with_context(|| format!("the limit is {} bytes", limits::MODEL_BYTES))?;
        let mut raw = vec![0; length as usize];
        file.read_exact_at(&mut raw, offset)?;
        Ok(raw.into())
    };
    tensor.raw =
        read().with_context(|| format!("cannot read its weights from {location:?}, which must be beside it"))?;
    Ok(())
}
