//! Turns a model file into a `Model`, once for all the elements that name it.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::exported::{self, Hints};
use super::file::{Content, ModelFile};
use super::head::{Coding, Selection, Task};
use super::metadata::Metadata;
use super::onnx::{self, Graph, Index};
use super::rewrite::{self, Branches, Cut, Freedom};
use super::{Model, Options, Program, check_input, labels, limits, measure};

/// What Ultralytics takes for a dynamic export that names no size.
const DEFAULT_SIDE: u32 = 640;
const DEFAULT_STRIDE: u32 = 32;

/// An engine's shapes, at the batch and size that it will run with.
pub struct Signature {
    pub input: Vec<usize>,
    pub outputs: Vec<Vec<usize>>,
}

/// Opens an engine's plan, preferably at a width and height. Only a backend can.
pub type Inspect<'a> = &'a dyn Fn(&[u8], Option<[u32; 2]>) -> Result<Signature>;

/// Changes whenever a file's content does.
type Stamp = Option<[i64; 5]>;

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some([file.dev() as i64, file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()])
}

impl Model {
    pub fn load(options: &Options, inspect: Inspect) -> Result<Arc<Self>> {
        type Slot = Arc<Mutex<Weak<Model>>>;
        type Key = (Options, [Stamp; 2]);
        static LOADED: Lazy<Mutex<HashMap<Key, Slot>>> = Lazy::new(Mutex::default);
        let key = (options.clone(), [stamp(&options.path), options.label_file.as_deref().and_then(stamp)]);
        let slot = {
            let mut loaded = LOADED.lock();
            loaded.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.lock().strong_count() > 0);
            loaded.entry(key).or_default().clone()
        };
        let mut slot = slot.lock();
        if let Some(model) = slot.upgrade() {
            return Ok(model);
        }
        let labels = options.label_file.as_deref().map(labels::read).transpose()?;
        let model = ModelFile::read(&options.path).and_then(|file| Self::new(file, labels, options, inspect));
        let model = Arc::new(model.with_context(|| format!("cannot use the model {}", options.path.display()))?);
        *slot = Arc::downgrade(&model);
        Ok(model)
    }

    /// A model from a file's bytes, unshared. `options.path` says only where external weights may lie.
    pub fn from_bytes(bytes: Bytes, options: &Options, inspect: Inspect) -> Result<Self> {
        Self::new(ModelFile::parse(bytes, &options.path.with_file_name(""))?, None, options, inspect)
    }

    fn new(file: ModelFile, labels: Option<Vec<String>>, options: &Options, inspect: Inspect) -> Result<Self> {
        let ModelFile { content, metadata, digest } = file;
        let hints = Hints {
            layout: options.layout,
            priors: exported::parse_priors(&options.anchors)?,
            task: metadata.task.clone(),
            keypoints: metadata.keypoints,
            classes: metadata.names.as_ref().map(Vec::len),
            labels: labels.as_ref().map(Vec::len),
            finished: metadata.end_to_end || metadata.embedded_nms,
            described: metadata.names.is_some(),
        };
        let mut model = match content {
            Content::Onnx(file, graph) => Self::from_graph(file, graph, &metadata, hints)?,
            Content::Engine(plan) => {
                let Signature { input, outputs } = inspect(&plan, metadata.size)?;
                let input = picture_shape(&input.into_iter().map(Some).collect::<Vec<_>>(), None)?;
                Self { output_shapes: outputs, ..Self::unread(Program::Engine(plan), input, hints) }
            }
        };
        let head = match &model.cut {
            Some(cut) => cut.head(model.size),
            None => exported::describe(&model.output_shapes, model.size, &model.hints)?,
        };
        exported::check_limits(&head)?;
        model.task = head.task;
        if head.task == Task::Classify {
            model.stride = None;
        }
        let source = options
            .label_file
            .as_ref()
            .map_or("its metadata".into(), |path| format!("the label-file {}", path.display()));
        let names =
            labels.or(metadata.names).unwrap_or_else(|| (0..head.classes).map(|class| class.to_string()).collect());
        ensure!(
            names.len() == head.classes,
            "it has {} classes, and {source} has {} names; give label-file one name a line for each class",
            head.classes,
            names.len()
        );
        ensure!(!names.iter().any(|name| name.contains('\0')), "a class name in {source} has a NUL character");
        model.names = names.into_iter().map(Arc::from).collect();
        model.identity =
            blake3::Hasher::new().update(digest.as_bytes()).update(format!("{head:?}").as_bytes()).finalize();
        Ok(model)
    }

    /// A model that runs as exported, before its outputs have been read.
    fn unread(program: Program, [batch, channels, height, width]: [usize; 4], hints: Hints) -> Self {
        Self {
            identity: blake3::Hash::from_bytes([0; 32]),
            program,
            task: Task::Detect,
            names: Arc::default(),
            channels,
            size: [width as u32, height as u32],
            stride: None,
            fixed_batch: Some(batch),
            output_shapes: Vec::new(),
            exported_batch: batch,
            cut: None,
            hints,
        }
    }

    fn from_graph(file: onnx::File, graph: Graph, metadata: &Metadata, hints: Hints) -> Result<Self> {
        let [port] = &graph.inputs[..] else { bail!("it has {} inputs, and a YOLO model has one", graph.inputs.len()) };
        let declared = port.dims();
        let input = picture_shape(&declared, metadata.size)?;
        ensure!(
            port.element() == onnx::FLOAT,
            "its input {input:?} is not FP32 or FP16; export it again with `yolo export`"
        );
        let size = [input[3] as u32, input[2] as u32];

        let (graph, cut, output_shapes) = match find_cut(&file, &graph, metadata, input[0], size, &hints) {
            Some((cut, shapes)) => (graph.between(graph.inputs.clone(), cut.branches.ports()), Some(cut), shapes),
            None => {
                let fixed = |port: &onnx::Port| {
                    let frame: Vec<usize> = port.dims().get(1..)?.iter().copied().collect::<Option<_>>()?;
                    Some([&input[..1], &frame].concat())
                };
                let shapes = match graph.outputs.iter().map(fixed).collect() {
                    Some(shapes) => shapes,
                    None => measure(&file, rewrite::reshape(&graph, input, input), input)?,
                };
                (graph, None, shapes)
            }
        };
        let freedom = rewrite::freedom(&graph, input);
        let resizable = declared[2..] == [None, None] || (cut.is_some() && freedom == Freedom::BatchAndSize);
        let index = Index::new(&graph);
        let coarsest = graph.nodes.iter().filter_map(|node| index.stride(node.output())).max().unwrap_or(1);
        let stride = metadata.stride.unwrap_or(DEFAULT_STRIDE).max(coarsest);
        Ok(Self {
            stride: resizable.then_some(stride),
            fixed_batch: declared[0].filter(|_| freedom == Freedom::None),
            output_shapes,
            cut,
            ..Self::unread(Program::Onnx { file, graph }, input, hints)
        })
    }
}

/// Batch, channels, height and width, with dynamic dimensions filled in.
fn picture_shape(declared: &[Option<usize>], size: Option<[u32; 2]>) -> Result<[usize; 4]> {
    let &[batch, channels @ (None | Some(1 | 3)), height, width] = declared else {
        let dims: Vec<String> = declared.iter().map(|dim| dim.map_or("?".into(), |dim| dim.to_string())).collect();
        bail!(
            "its input has shape [{}], not [batch,3 or 1,height,width]; export it with `yolo export format=onnx`",
            dims.join(",")
        );
    };
    let [default_width, default_height] = size.unwrap_or([DEFAULT_SIDE; 2]).map(|side| side as usize);
    let shape =
        [batch.unwrap_or(1), channels.unwrap_or(3), height.unwrap_or(default_height), width.unwrap_or(default_width)];
    let limit = limits::INPUT_SIDE as usize;
    ensure!(
        shape[2..].iter().all(|side| (1..=limit).contains(side)),
        "its input is {}x{}, and the limit is {limit} a side",
        shape[3],
        shape[2]
    );
    ensure!(shape[0] <= limits::BATCH, "its batch is {}, and the limit is {}", shape[0], limits::BATCH);
    check_input(shape)?;
    Ok(shape)
}

/// The cut that is proven to agree with the exported outputs, and those outputs' shapes.
fn find_cut(
    file: &onnx::File,
    graph: &Graph,
    metadata: &Metadata,
    batch: usize,
    size: [u32; 2],
    hints: &Hints,
) -> Option<(Cut, Vec<Vec<usize>>)> {
    let index = Index::new(graph);
    let plausible = |cut: &Cut| {
        let head = cut.head(size);
        let small = (0..head.shapes.len()).all(|output| {
            head.shapes[output][0] <= limits::CLASSES
                && (1..=limits::OUTPUT_VALUES / batch).contains(&head.output_len(output))
        });
        small && hints.classes.is_none_or(|classes| classes == cut.classes())
    };
    Branches::find(&index)?.readings().into_iter().filter(plausible).find_map(|mut cut| {
        let verified = rewrite::verify(file, &index, &cut, batch, size, hints);
        let exported = verified.inspect_err(|error| log::debug!("not cut as {}: {error:#}", cut.task)).ok()??;
        if exported.coding == Coding::Final && !metadata.embedded_nms && !graph.has_op("NonMaxSuppression") {
            cut.selection = if graph.has_op("TopK") { Selection::Pairs } else { Selection::Keep };
        }
        Some((cut, exported.shapes.iter().map(|shape| [&[batch], &shape[..]].concat()).collect()))
    })
}
