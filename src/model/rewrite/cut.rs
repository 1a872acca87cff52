//! Finds a YOLO head's last convolutions by the graph's structure, so that what follows them can be cut off.

use std::collections::{BTreeMap, HashSet};

use crate::model::head::{Coding, Head, Level, Prototypes, Selection, Task, View};
use crate::model::onnx::{FLOAT, Index, Node, Port};

/// A feature map of the graph.
#[derive(Clone, Debug)]
pub struct Map {
    pub name: String,
    pub channels: usize,
    pub stride: u32,
}

impl Map {
    fn of_conv(index: &Index, conv: &Node) -> Option<Self> {
        Some(Self { name: conv.output().into(), channels: index.filters(conv)?, stride: index.stride(conv.output())? })
    }

    /// Channels, height and width for an input of this width and height.
    pub fn shape(&self, input: [u32; 2]) -> Vec<usize> {
        vec![self.channels, input[1].div_ceil(self.stride) as usize, input[0].div_ceil(self.stride) as usize]
    }
}

/// The outputs of the last convolutions, before it is known which branch is which.
#[derive(Clone, Debug)]
pub struct Branches {
    /// Finest first, each with the same two or three branches.
    pub levels: Vec<Vec<Map>>,
    pub prototypes: Option<Map>,
}

impl Branches {
    pub fn find(index: &Index) -> Option<Self> {
        let maps: Vec<&Port> = index.graph.outputs.iter().filter(|port| port.dims().len() == 4).collect();
        let (prototypes, table) = match (&maps[..], &index.graph.outputs[..]) {
            ([], [table]) => (None, table),
            ([map], [first, second]) => {
                let [conv] = last_convolutions(index, &map.name, None)[..] else { return None };
                let prototypes = Map { name: map.name.clone(), ..Map::of_conv(index, conv)? };
                (Some(prototypes), if first.name == map.name { second } else { first })
            }
            _ => return None,
        };
        let mut levels: BTreeMap<u32, Vec<Map>> = BTreeMap::new();
        for conv in last_convolutions(index, &table.name, Some(is_box_integral)) {
            let map = Map::of_conv(index, conv)?;
            levels.entry(map.stride).or_default().push(map);
        }
        let levels: Vec<Vec<Map>> = levels.into_values().collect();
        let channels = |level: &Vec<Map>| level.iter().map(|map| map.channels).collect::<Vec<_>>();
        let first = channels(levels.first()?);
        let alike = matches!(first.len(), 2 | 3) && levels.iter().all(|level| channels(level) == first);
        alike.then_some(Self { levels, prototypes })
    }

    /// Each way of reading these branches that their channel counts allow, likeliest first.
    pub fn readings(&self) -> Vec<Cut> {
        let channels: Vec<usize> = self.levels[0].iter().map(|map| map.channels).collect();
        let orders: &[&[usize]] = match channels.len() {
            2 => &[&[0, 1], &[1, 0]],
            _ => &[&[0, 1, 2], &[0, 2, 1], &[1, 2, 0], &[1, 0, 2], &[2, 0, 1], &[2, 1, 0]],
        };
        let mut readings = Vec::new();
        for order in orders.iter().filter(|order| channels[order[0]].is_multiple_of(4) && channels[order[0]] > 0) {
            let levels = self.levels.iter().map(|level| order.iter().map(|&branch| level[branch].clone()).collect());
            let branches = Self { levels: levels.collect(), prototypes: self.prototypes.clone() };
            for task in self.tasks(order.get(2).map(|&branch| channels[branch])) {
                let styles: &[bool] =
                    if matches!(task, Task::Pose { .. } | Task::Rotated) { &[false, true] } else { &[false] };
                readings.extend(styles.iter().map(|&plain_extras| Cut {
                    branches: branches.clone(),
                    task,
                    coding: Coding::Distances { bins: channels[order[0]] / 4, plain_extras },
                    selection: Selection::Suppress,
                }));
            }
        }
        readings
    }

    fn tasks(&self, extras: Option<usize>) -> Vec<Task> {
        match (extras, &self.prototypes) {
            (None, None) => vec![Task::Detect],
            (Some(coefficients), Some(map)) if map.channels == coefficients => vec![Task::Segment { coefficients }],
            (Some(1), None) => vec![Task::Rotated],
            (Some(extras), None) => {
                let divisors = [3, 2].into_iter().filter(|values| extras.is_multiple_of(*values));
                divisors.map(|values| Task::Pose { points: extras / values, values }).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Every level's branches, then the prototypes: the outputs of the cut graph.
    pub fn maps(&self) -> impl Iterator<Item = &Map> {
        self.levels.iter().flatten().chain(&self.prototypes)
    }

    pub fn ports(&self) -> Vec<Port> {
        self.maps().map(|map| Port::new(&map.name, FLOAT)).collect()
    }
}

/// The convolution that sums a box side's distribution: it belongs to the decoding.
fn is_box_integral(index: &Index, conv: &Node) -> bool {
    let mut source = index.producer(conv.input(0));
    while let Some(node) = source.filter(|node| node.op == "Transpose" || node.op.ends_with("uantizeLinear")) {
        source = index.producer(node.input(0));
    }
    source.is_some_and(|node| node.op == "Softmax")
}

/// The convolutions whose values reach `tensor` through no other, in the order in which they are read.
fn last_convolutions<'a>(
    index: &Index<'a>,
    tensor: &'a str,
    except: Option<fn(&Index, &Node) -> bool>,
) -> Vec<&'a Node> {
    let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![tensor]);
    while let Some(name) = pending.pop() {
        let Some(node) = index.producer(name).filter(|_| index.has_pixels(name) && seen.insert(name)) else { continue };
        if node.op == "Conv" && !except.is_some_and(|except| except(index, node)) {
            found.push(node);
        } else {
            pending.extend(node.reads().into_iter().rev());
        }
    }
    found
}

/// Branches in the order boxes, scores, extras, and what they mean.
#[derive(Clone, Debug)]
pub struct Cut {
    pub branches: Branches,
    pub task: Task,
    pub coding: Coding,
    pub selection: Selection,
}

impl Cut {
    pub fn classes(&self) -> usize {
        self.branches.levels[0][1].channels
    }

    /// The head of the cut graph for an input of this width and height.
    pub fn head(&self, input: [u32; 2]) -> Head {
        let shapes: Vec<Vec<usize>> = self.branches.maps().map(|map| map.shape(input)).collect();
        let grid = |output: usize| [shapes[output][2], shapes[output][1]];
        let view = |output: usize| View::channels_first(output, shapes[output][1] * shapes[output][2]);
        let levels = self.branches.levels.iter().enumerate().map(|(level, maps)| {
            let first = level * maps.len();
            let (boxes, scores, extras) = (view(first), view(first + 1), view(first + maps.len() - 1));
            Level { grid: grid(first), stride: maps[0].stride as f32, prior: [0.0; 2], boxes, scores, extras }
        });
        let last = shapes.len() - 1;
        let prototypes = self.branches.prototypes.as_ref().map(|map| Prototypes {
            grid: grid(last),
            stride: map.stride,
            view: view(last),
        });
        let levels = levels.collect();
        Head {
            task: self.task,
            classes: self.classes(),
            coding: self.coding,
            selection: self.selection,
            levels,
            prototypes,
            shapes,
        }
    }
}
